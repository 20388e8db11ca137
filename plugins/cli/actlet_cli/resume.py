"""`actlet resume`: go on with a paused or interrupted run."""

from typing import Annotated

from cyclopts import Parameter

from actlet import ConfigurationError, RunState, Runtime

from .journals import JournalOption, journal_path
from .options import JsonFlag, ModelOption, ProgressFlag, RuntimeOptions, load_model, split_pair
from .outcome import report_run
from .progress import Progress
from .prompts import converse

Ids = Annotated[list[str] | None, Parameter(metavar="ID")]


async def resume(
    run_id: str,
    /,
    *,
    approve: Ids = None,
    deny: Ids = None,
    answer: Annotated[list[str] | None, Parameter(metavar="ID=TEXT")] = None,
    outcome: Annotated[list[str] | None, Parameter(metavar="ID=OUTCOME")] = None,
    owner: str | None = None,
    model: ModelOption = None,
    options: RuntimeOptions | None = None,
    journal: JournalOption = None,
    progress: ProgressFlag = None,
    json: JsonFlag = False,
) -> int:
    """Go on with a paused or interrupted run. Give it the Actions, policy and model that it had.

    Args:
        run_id: The run, as `actlet run` or `actlet runs` named it.
        approve: Approve a pending call. Repeatable.
        deny: Deny a pending call. Repeatable.
        answer: Answer a pending question. Repeatable.
        outcome: Say what became of a write: `succeeded`, `failed` or `retry`. Repeatable.
        owner: The run's owner, if it has one.
    """
    answers = dict(split_pair("--answer", pair) for pair in answer or ())
    outcomes = dict(split_pair("--outcome", pair) for pair in outcome or ())
    options, shown = options or RuntimeOptions(), Progress(progress)
    async with options.open(
        model=load_model(model) if model else None, journal=journal_path(journal), plugins=[shown]
    ) as runtime:
        _check_equipped(runtime, await runtime.journal.read(run_id), options, {*(deny or ())})
        with shown:
            run = await runtime.resume(
                run_id,
                owner=owner,
                approve=approve or (),
                deny=deny or (),
                answer=answers,
                outcome=outcomes,
            )
        if not json:
            run = await converse(runtime, run, shown, owner)
    return report_run(run, json=json)


def _check_equipped(
    runtime: Runtime, state: RunState, options: RuntimeOptions, denied: set[str]
) -> None:
    """A forgotten option would fail the run's steps for good, or let them skip its policy."""
    if state.status in ("completed", "failed"):
        return
    if state.has_policy and options.policy is None:
        raise ConfigurationError("This run has a policy; name it with --policy.")
    if runtime.model is None and not state.submitted:
        raise ConfigurationError("This run has a model; name it with --model.")
    for _, _, step in state.open_steps():
        wanted = step.status not in ("ok", "failed", "skipped") and step.action
        if wanted and step.action not in runtime.catalog:
            if not (step.pending and step.pending.id in denied):
                raise ConfigurationError(
                    f"This run needs the Action {step.action!r}; name its file with --actions."
                )
