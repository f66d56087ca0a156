"""One page for many run folders."""

import os
from dataclasses import replace
from pathlib import Path

from harn_eval.refusal import RefusalError
from harn_eval.render.index import CHART, Index, index_files
from harn_eval.store.folder import check_output, drafting
from harn_eval.store.releases import find_folders, read_release
from harn_eval.study.keys import Study


def write_index(study: Study) -> Index:
    if not study.data.paths:
        raise RefusalError("missing_run", "mode=index needs run folders, as in 'releases/*'. Name them.")
    output = study.output_folder
    # The index may stand among its runs, where the same pattern matches what it wrote last time.
    written = [output.resolve(), (output / CHART).parent.resolve()] if output else []
    check_output(output, [], "index")
    folders = [folder for folder in find_folders(study.data.paths) if folder.resolve() not in written]
    paths = [Path(os.path.abspath(folder)) for folder in folders]  # noqa: PTH100 (a link keeps its name)
    top = os.path.commonpath([path.parent for path in paths] or [Path()])
    names = [path.relative_to(top).as_posix() for path in paths]
    found = {name: read_release(folder, name) for name, folder in zip(names, folders, strict=True)}
    releases = [release for release in found.values() if release]
    if not releases:
        remedy = "Name the folders that runs wrote; in a sweep, those of its jobs."
        raise RefusalError("missing_run", f"mode=index: none of these folders holds a finished run. {remedy}")
    with drafting(output) as draft:
        draft.notes["mode"] = "index"
        index = Index(study.title, releases, [name for name, release in found.items() if not release], draft.folder)
        for name, content in index_files(index, with_chart=study.figures).items():
            draft.write(name, content)
    return replace(index, folder=draft.folder)
