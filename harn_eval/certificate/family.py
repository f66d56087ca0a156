"""Which jobs of a sweep run the very same tests, so that picking among them costs nothing."""

import json

from harn_eval.certificate.events import evidence_to_certify
from harn_eval.certificate.evidence import Evidence
from harn_eval.certificate.methods import method_of


def family(evidence: Evidence) -> str:
    """Describe a job's tests. Picking among the jobs of a sweep that have equal descriptions costs nothing.

    It is made from what was read and what is tested, and not from the keys that asked for it.
    The files and columns count too, since two sets of rows can have equal outcomes by chance.
    """
    evidence = evidence_to_certify(evidence)
    origin, study = evidence.tally.origin, evidence.study
    read = [sorted(item.sha256 for item in origin.inputs), origin.mapping, study.data.where]
    tested = [[group.key, group.sample.digest] for group in evidence.groups]
    scores = [score.model_dump() for score in evidence.scores.values()]
    tests = [study.method, method_of(study).describe_tests(evidence)]
    if study.target_miss:  # A lower cut is certified for one target and one level alone.
        tests += [study.target_miss, study.delta]
    return json.dumps([read, tested, scores, *tests], sort_keys=True)
