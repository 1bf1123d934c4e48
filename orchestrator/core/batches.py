"""Steps in many episodes at once. One that fails does not hold up or undo the others."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from orchestrator import operations as ops
from orchestrator.core.workers import Workers
from orchestrator.errors import InvalidInput, OrchestratorError
from orchestrator.models import BatchAnswer, BatchStep, Step

Perform = Callable[[ops.Operation[Any], str | None], Any]


def run(batch: ops.Batch, key: str | None, workers: Workers, perform: Perform) -> list[BatchAnswer]:
    queues = defaultdict(list)
    for index, step in enumerate(batch.steps):
        queues[step.episode].append((index, _operation(index, step)))
    answers = [BatchAnswer()] * len(batch.steps)

    def work_through(queue: list[tuple[int, ops.Execute | ops.Act]]) -> None:
        for turn, (index, operation) in enumerate(queue):
            try:
                done = perform(operation, key and f"{key}#{turn}")
            except OrchestratorError as error:
                answers[index] = BatchAnswer(problem=error.to_problem())
            else:
                answers[index] = (
                    BatchAnswer(done) if isinstance(done, Step) else BatchAnswer(None, done)
                )

    for job in [workers.run(work_through, queue) for queue in queues.values()]:
        job.result()
    return answers


def _operation(index: int, step: BatchStep) -> ops.Execute | ops.Act:
    if step.code is not None and step.action is None and not step.parameters:
        return ops.Execute(step.episode, step.code, step.timeout, step.expected_step)
    if step.action is not None and step.code is None and step.timeout is None:
        return ops.Act(step.episode, step.action, step.parameters, step.expected_step)
    raise InvalidInput(
        f"Item {index} of the batch needs either `code`, with an optional `timeout`, or an "
        "`action`, with optional `parameters`."
    )
