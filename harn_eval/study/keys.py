"""Every config key, with its type, tags and meaning. The defaults are in conf/."""

from enum import Enum, Flag, auto
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from harn_eval.paths import as_local
from harn_eval.study.types import (
    ANY_CASE,
    NUMBER,
    Condition,
    Count,
    DeclaredGroup,
    FilePath,
    FilePaths,
    Flags,
    Format,
    Grid,
    Label,
    Labels,
    Names,
    Paragraphs,
    Portion,
    PositiveCount,
    Rate,
    Scale,
    Seed,
    Selectors,
    Settings,
    Share,
    Switch,
    TextOrBlank,
)

BUILT_IN_LOSSES = ("zero_one", "brier")


class Tag(Flag):
    """What a key bears on. Every list of keys in the code is derived from these."""

    NONE = 0
    # It names files, so it starts from the folder of the file that sets it.
    PATH = auto()
    # It changes the tally.
    READING = auto()
    # It is a statistical choice, which a plan declares.
    CHOICE = auto()
    # The policy stores it, to read new rows in the way that the certified ones were read.
    SERVING = auto()
    # It decides which number of a row is its confidence, so a threshold means something else under another value.
    SCORE = auto()
    # It says how a file is saved. New rows may be saved in another way, so mode=apply may set it again.
    FILE_FORMAT = auto()
    # It says how labels are written, which can differ between the certified rows and their audits.
    SPELLING = auto()


NONE, PATH, READING, CHOICE, SERVING = Tag.NONE, Tag.PATH, Tag.READING, Tag.CHOICE, Tag.SERVING
FILE_FORMAT, SPELLING = Tag.FILE_FORMAT, Tag.SPELLING
SERVED_SCORE = Tag.SCORE | SERVING


class Need(Enum):
    """What a key needs if it is to have any effect. Each value completes "it needs ..."."""

    WORKBOOK = "an xlsx file"
    DELIMITED = "a CSV or TSV file"
    JSON = "a JSON or JSON Lines file"
    SCORED_LOG = "a log of lm-evaluation-harness or Inspect"
    MODEL_LOG = "a log of Inspect or of chat completions"
    EXTRACTION = "extraction results"
    LAYOUT = "rows that are judged by that column, and these are judged by others"
    VERDICTS = "a `correct` column that is read"
    ANSWERS = "a column of answers that is read"
    TWO_CLASSES = "columns.probability, or the probabilities of two classes"
    BOTH_TIMES = "both columns.scored_at and columns.resolved_at"
    GRADES = "columns.credit"
    SIGNALS = "fit.signals, as in 'fit.signals=[confidence]'"
    SPLIT = "fit.signals, and no fit.paths"
    EVALUATE = "mode=evaluate, since the other modes read only the rows that they are given"
    STORED_RUN = "mode=apply, mode=monitor or mode=verify"
    SERVING = "mode=apply or mode=monitor"
    APPLY = "mode=apply"
    MONITOR = "mode=monitor"


def key(tags: Tag, meaning: str, *needs: Need) -> Any:
    field = Field(description=meaning)
    field.metadata += [tags, *needs]
    return field


class Data(Settings):
    paths: FilePaths = key(PATH | READING, "Files or globs of answers. Files named on the command line replace them.")
    labels: FilePaths = key(PATH | READING, "Files of labels, joined to the answers by `id`.", Need.EVALUATE)
    format: Annotated[Format, ANY_CASE] | None = key(
        READING | FILE_FORMAT, "The format of the answers, if it is not detected correctly."
    )
    missing: Annotated[Literal["refuse", "count"], ANY_CASE] = key(
        READING | CHOICE, "`count` keeps rows whose answer or confidence is blank, as missing."
    )
    scale: Scale = key(
        READING | CHOICE | SERVED_SCORE,
        "The scale that confidences are saved on: `probability`, `percent`, `logprob`, `logit`, "
        "or the top of the scale, such as `10`.",
    )
    normalise: Switch = key(
        READING | CHOICE | SERVED_SCORE, "Whether the probabilities of a row's options are scaled to add up to 1."
    )
    where: dict[str, Condition] | None = key(
        READING | CHOICE | SERVING, "Keep only the rows that match, as in `{llm: [a, b], task: {not: mc2}}`."
    )
    blank_values: Labels | None = key(
        READING | CHOICE | SERVING | SPELLING,
        "Words that mean no label or no answer, such as `[NA]`. `[]` says there are none.",
    )
    unlabelled: Annotated[Literal["refuse", "pending"], ANY_CASE] = key(
        READING, "`pending` takes unlabelled rows as wrong for now, and lists the next to label in `label_next.csv`."
    )
    max_weight: Annotated[float, Field(gt=0, allow_inf_nan=False), NUMBER] | None = key(
        CHOICE, "The largest weight that the sampling design allows. `columns.weight` needs it."
    )
    cost_per: Annotated[Literal["row", "document", "run", "cluster"], ANY_CASE] | None = key(
        NONE, "What `columns.cost` is the cost of, where it is repeated on all the rows of a document, run or cluster."
    )
    label_batch: PositiveCount | None = key(
        NONE,
        "Rows per group in `label_next.csv`. By default 2% of it and at least 20; under `sequential`, 40.",
    )
    label_case: Annotated[Literal["refuse", "ignore", "exact"], ANY_CASE] = key(
        READING | CHOICE | SPELLING,
        "`ignore` or `exact`, for an answer that differs from its label only in case, width, a final period or order.",
    )
    label_map: dict[Label, Label] | None = key(
        READING | CHOICE | SERVING | SPELLING,
        "Translates answers into labels, as in `{POSITIVE: 1, NEGATIVE: 0}`. `{}` compares them as they are.",
        Need.ANSWERS,
    )
    date_order: Annotated[Literal["dmy", "mdy"], ANY_CASE] | None = key(
        READING | CHOICE | FILE_FORMAT, "How to read 01/02/2024, as `dmy` or `mdy`, if no other date shows the order."
    )
    encoding: str | None = key(
        READING | SERVING | FILE_FORMAT, "The encoding of text files that are not Unicode, such as `cp1252`."
    )
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = key(
        READING | SERVING | FILE_FORMAT, "The separator of a table. Detected by default.", Need.DELIMITED
    )
    sheet: Label | None = key(
        READING | CHOICE | FILE_FORMAT, "The sheet of a workbook, where several could hold the answers.", Need.WORKBOOK
    )
    records: str | None = key(
        READING | CHOICE | SERVING,
        "JSON: the dotted path of the array of rows. In JSON Lines each line is a cluster.",
        Need.JSON,
    )
    metric: str | None = key(
        READING | CHOICE | SERVED_SCORE,
        "lm-evaluation-harness: `acc`, `acc_norm` or `em`. Inspect: the scorer's name.",
        Need.SCORED_LOG,
    )
    answer_field: str | None = key(
        READING | CHOICE | SERVED_SCORE,
        "Model logs: the field of a JSON answer that holds the prediction.",
        Need.MODEL_LOG,
    )
    answer_part: (
        Annotated[Literal["whole", "first_clause", "first_line", "last_line", "last_clause"], ANY_CASE] | None
    ) = key(
        READING | CHOICE | SERVED_SCORE,
        "Model logs: the answer is the `whole` output, its `first_line`, `last_line`, `first_clause` or `last_clause`.",
        Need.MODEL_LOG,
    )
    confidence_field: str | None = key(
        READING | CHOICE | SERVED_SCORE,
        "Model logs: the confidence's field in a JSON answer or in Inspect's metadata.",
        Need.MODEL_LOG,
    )
    truth: FilePath | None = key(
        PATH | READING,
        "Extraction: the folder of truth files, one JSON file per document.",
        Need.EXTRACTION,
        Need.EVALUATE,
    )
    row_key: Names | None = key(
        READING | CHOICE, "Extraction: the fields that identify an item of a list.", Need.EXTRACTION
    )
    row_tag: str | None = key(
        READING | CHOICE,
        "Extraction: a regular expression for the tag that identifies an item of a list.",
        Need.EXTRACTION,
    )


class Columns(Settings):
    expected: str | None = key(READING | CHOICE, "The true label.", Need.LAYOUT)
    predicted: str | None = key(READING | CHOICE | SERVING, "The model's answer.")
    correct: str | None = key(
        READING | CHOICE, "Whether the answer was right, in place of the two labels.", Need.LAYOUT
    )
    correct_values: Labels | None = key(
        READING | CHOICE | SPELLING, "Words in the `correct` column that mean right.", Need.VERDICTS
    )
    wrong_values: Labels | None = key(
        READING | CHOICE | SPELLING, "Words in the `correct` column that mean wrong.", Need.VERDICTS
    )
    confidence: str | None = key(READING | CHOICE | SERVED_SCORE, "The probability that the answer is right.")
    probabilities: dict[Label, str] | str | None = key(
        READING | CHOICE | SERVED_SCORE,
        "One column per label, as in `{A: p_A, B: p_B}` or `p_*`, or one column of lists for the labels 0, 1, 2...",
    )
    probability: str | None = key(
        READING | CHOICE | SERVED_SCORE, "A binary forecast: the probability of the event.", Need.LAYOUT
    )
    outcome: str | None = key(READING | CHOICE, "Whether the forecast event happened.", Need.LAYOUT)
    event: Label | None = key(
        READING | CHOICE | SERVED_SCORE,
        "The outcome's value that `columns.probability` is the probability of.",
        Need.TWO_CLASSES,
    )
    credit: str | None = key(
        READING | CHOICE, "A graded outcome, such as F1 or a judge's grade. See `credit_range`.", Need.LAYOUT
    )
    abstained: str | None = key(READING | CHOICE | SERVING, "Whether the model declined to answer.")
    question_id: str | None = key(
        READING | CHOICE | SERVING, "The kind of question, such as a consequence tier. Not the item."
    )
    backend: str | None = key(READING | CHOICE | SERVING, "The model that answered.")
    id: Names | None = key(READING | CHOICE, "The item that was answered, used to join labels and to pair runs.")
    cluster: Names | None = key(
        READING | CHOICE, "What dependent rows share, such as a document. `none` declares the rows independent."
    )
    document: Names | None = key(READING | CHOICE, "The document that a row is part of.")
    run: Names | None = key(READING | CHOICE, "The run that produced a row.")
    count: str | None = key(READING | CHOICE, "How many rows this row stands for.")
    weight: str | None = key(
        READING | CHOICE, "The row's sampling weight: any multiple of 1 / its chance of being sampled. `none`: uniform."
    )
    cost: str | None = key(READING | CHOICE, "The cost of the answer, or of its run: see `data.cost_per`.")
    latency_ms: str | None = key(READING | CHOICE, "The time to answer in milliseconds.")
    time: str | None = key(READING | CHOICE, "The row's date, for `time_blocks`.")
    acted: str | None = key(READING | CHOICE, "Whether a policy acted on the answer.")
    scored_at: str | None = key(
        READING | CHOICE, "When the score was saved. It must precede the outcome.", Need.BOTH_TIMES
    )
    resolved_at: str | None = key(READING | CHOICE, "When the outcome became known.", Need.BOTH_TIMES)


class ClusterKeys(Settings):
    count: Annotated[Literal["rows", "once"], ANY_CASE] | None = key(
        CHOICE,
        "`rows` certifies the error among all accepted rows; `once` gives each cluster the same weight. "
        "By default `rows` for a cluster or a document, and `once` for ids that repeat evenly.",
    )
    max_rows: PositiveCount | None = key(
        CHOICE, "The largest cluster that the policy serves. By default the largest in the sample."
    )


class BarKeys(Settings):
    ece: Share = key(CHOICE, "A midpoint ECE above this is flagged.")
    auroc: Share = key(CHOICE, "An AUROC at or below this does not rank.")
    min_rows: Count = key(CHOICE, "Fewer answered rows are flagged `too_few_rows`.")
    min_rows_auroc: Count = key(CHOICE, "With fewer answered rows, ranking is unmeasured.")
    min_bins: Count = key(CHOICE, "A score in fewer of the ten bins is flagged `degenerate`.")


class ReviewKeys(Settings):
    target_accuracy: Portion = key(CHOICE, "The accuracy that review should reach.")
    cost: Annotated[float, Field(ge=0, le=1e15), NUMBER] | None = key(
        NONE, "What it costs to review one answer, in the unit of `columns.cost`."
    )


class GateKeys(Settings):
    baseline: FilePath | None = key(PATH, "An earlier run's folder. The run fails if it is worse.", Need.EVALUATE)
    groups: Annotated[Literal["all", "shared"], ANY_CASE] = key(
        CHOICE, "`shared` compares only the groups that both runs have. Under `all`, a lost group leaves it undecided."
    )
    error_worse: Share = key(
        CHOICE, "The margin by which the share of errors, of unanswered rows or of excluded runs may rise."
    )
    ece_worse: Share = key(CHOICE, "The margin by which ECE may rise.")
    auroc_worse: Share = key(CHOICE, "The margin by which AUROC may fall.")
    coverage_worse: Share = key(CHOICE, "The margin by which coverage may fall. 1 turns the check off.")
    noise_guard: Switch = key(CHOICE, "A change for the worse fails only if a test rules out noise.")
    min_coverage: Share | None = key(CHOICE, "Fail if a group's certified coverage is lower.")
    forbid_flags: Flags = key(CHOICE, "Fail if a group has one of these flags.")


class FitKeys(Settings):
    signals: Names = key(
        READING | CHOICE,
        "Columns of numbers or text, or `margin` and `entropy`, to fit a score from. That score is then certified.",
    )
    share: Rate = key(CHOICE, "The share of the rows that fit the score. The others certify it.", Need.SPLIT)
    paths: FilePaths = key(
        PATH, "Other labelled rows to fit the score on, so that every answer certifies it.", Need.SIGNALS, Need.EVALUATE
    )


class HoldoutKeys(Settings):
    paths: FilePaths = key(PATH, "Disjoint rows that check the chosen thresholds.", Need.EVALUATE)
    labels: FilePaths = key(PATH, "Files of labels for those rows, joined by `id`.", Need.EVALUATE)


class AuditKeys(Settings):
    rows: Count = key(
        NONE, "How many accepted rows of each group go into `audit.csv`. With 0, no sheet is written.", Need.APPLY
    )


class MonitorKeys(Settings):
    traffic: FilePaths = key(
        PATH, "Files of served rows, with no labels, whose accepted share `mode=monitor` watches.", Need.MONITOR
    )


class ExecutionKeys(Settings):
    scheduler: str | None = key(NONE, "The address of a Dask scheduler. Not allowed in a study file.")


class Study(Settings):
    title: Label | None = key(NONE, "The page's title. By default it comes from the file name.")
    notes: Paragraphs | None = key(NONE, "Your own paragraphs on method and confounds, shown on the page as text.")
    mode: Annotated[Literal["evaluate", "declare", "verify", "apply", "monitor", "index"], ANY_CASE] = key(
        NONE,
        "Run the study, lock its plan, check a run, apply its policy, monitor its audits, or index many runs.",
    )
    run: FilePath | None = key(
        PATH, "The run folder that `mode=verify`, `apply` or `monitor` works from.", Need.STORED_RUN
    )
    budget: Label | None = key(NONE, "Which of the run's `budgets` to use in `mode=apply` or `monitor`.", Need.SERVING)
    model_revision: TextOrBlank = key(CHOICE, "The model's version: a checkpoint, commit or dated snapshot.")
    served_model_id: TextOrBlank = key(CHOICE, "The name that the model is served under.")
    data: Data
    columns: Columns
    group_by: Names | None = key(
        READING | CHOICE, "Columns whose values each get a threshold. By default `question_id` and `backend`."
    )
    groups: list[DeclaredGroup] | None = key(
        CHOICE,
        "The declared groups. Others are refused, and an empty one takes its share of delta too. "
        "An entry may have its own `target_error`.",
    )
    method: Annotated[Literal["bonferroni", "staircase", "sequential"], ANY_CASE] = key(
        CHOICE,
        "How thresholds are certified. By default `bonferroni` if the study gives a grid or has five or more targets, "
        "and otherwise `staircase`. `sequential` labels as it goes, and implies `data.unlabelled=pending`.",
    )
    thresholds: Grid = key(
        CHOICE,
        "The grid: numbers, or `{start, stop, step}` ranges. Only `bonferroni` tests it. "
        "A fitted score that is given none gets its quantiles.",
    )
    target_error: Rate = key(CHOICE, "The highest error rate allowed among accepted answers.")
    target_miss: Rate | None = key(
        CHOICE,
        "For two classes: the largest share of the events that may be cleared without review, or 1 - recall. "
        "`target_error` is then about the rows that are flagged as events.",
    )
    budgets: dict[str, Rate] | None = key(CHOICE, "More named targets, such as `{act: 0.01, verify: 0.05}`.")
    delta: Rate = key(CHOICE, "The chance that any certificate of the run is wrong.")
    credit_range: Annotated[list[Annotated[float, NUMBER]], Field(min_length=2, max_length=2)] = key(
        READING | CHOICE, "The worst and the best that `columns.credit` can be. `[1, 0]` suits a loss.", Need.GRADES
    )
    level_order: Labels | None = key(READING | CHOICE, "The labels of a rating scale in order, to measure distance.")
    clusters: ClusterKeys
    bars: BarKeys
    coverage_levels: list[Portion] = key(CHOICE, "Where selectors are compared. Full coverage is always included.")
    selectors: Selectors | None = key(
        READING | CHOICE,
        "What ranks the rows: `confidence` (the default), `margin`, `entropy`, or a column. "
        "`age:lower` retains low values first.",
    )
    loss: str = key(READING | CHOICE, "The loss of risk-coverage curves: `zero_one`, `brier` or a column.")
    compare_by: Names | None = key(
        CHOICE,
        "The `group_by` columns whose values answered the same items. By default the backend, "
        "or else any that share items.",
    )
    composition_by: Names = key(READING | CHOICE, "Columns to break the best-scored rows down by.")
    time_blocks: str | None = key(
        READING | CHOICE, "A column of blocks, or `day`, `week`, `month`, `quarter` or `year` of `columns.time`."
    )
    slices: Names | None = key(
        READING,
        "Columns to break the accepted error down by. By default an extraction's `field` and a benchmark's `cell`.",
    )
    show: Names = key(READING, "Columns copied, as text, into `errors.csv` and the sheets that people label.")
    review: ReviewKeys
    gate: GateKeys
    fit: FitKeys
    holdout: HoldoutKeys
    audit: AuditKeys
    monitor: MonitorKeys
    execution: ExecutionKeys
    seed: Seed = key(CHOICE, "The source of all randomness.")
    figures: Switch = key(NONE, "Whether to draw figures.")
    template: FilePath | None = key(PATH, "Your own Jinja template for the page, run in a sandbox.")
    output: FilePath | None = key(PATH, "The folder to write. By default a new one under `outputs/`.")

    _given: frozenset[str] = PrivateAttr(frozenset())

    @property
    def given(self) -> frozenset[str]:
        """The dotted keys that the user set, even to their defaults. It is in no dump, digest or comparison."""
        return self._given

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Study) and self.__dict__ == other.__dict__

    @model_validator(mode="after")
    def _with_pending_labels(self) -> Self:
        if self.method == "sequential":
            object.__setattr__(self, "data", self.data.model_copy(update={"unlabelled": "pending"}))
        return self

    @property
    def output_folder(self) -> Path | None:
        return as_local(self.output) if self.output else None

    @property
    def labels_in_turn(self) -> bool:
        """Whether rows are labelled in a random order, and so must be told apart. A holdout's are not."""
        return self.method == "sequential" and self.data.unlabelled == "pending"

    @property
    def declares_independence(self) -> bool:
        """Whether the rows are said to be independent, whatever they share."""
        return self.columns.cluster == ["none"]
