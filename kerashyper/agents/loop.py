"""The one training loop, over all envs at once. It holds the locks for one step, and never while the env runs."""

from collections.abc import Iterator

from kerashyper.agents.history import Episode
from kerashyper.agents.run import Run
from kerashyper.envs.drivers import Driver, Outcomes
from kerashyper.runtime.interruptions import Interruption
from kerashyper.spaces.seen import Seen


def train(run: Run, driver: Driver, interruption: Interruption) -> Iterator[list[Episode]]:
    """Step the env and learn, for ever. After each step, yield the episodes that it ended."""
    while True:
        outcomes = arrivals = None
        # Steps are in hand where callbacks see them one by one, and an earlier call may have left some.
        while not run.in_hand and outcomes is None:
            outcomes, arrivals = _step(run, driver, interruption)
        interruption.is_safe = False
        with run.locks:
            if outcomes is not None:
                actions = run.lanes.action[run.lanes.which(outcomes.lanes)]
                run.in_hand = run.record(run.lanes, actions, outcomes, arrivals)
            due = run.in_hand[: driver.steps_at_once]
            run.in_hand = run.in_hand[driver.steps_at_once :]
            episodes = run.history.count(due)
            # On a GPU this only queues the updates, and the env takes its next step while they run.
            run.learn_on_schedule(len(due))
        interruption.is_safe = True
        yield episodes


def train_offline(run: Run, interruption: Interruption, last_step: int) -> Iterator[list[Episode]]:
    """Learn from what is stored, for ever. Each update counts as a step."""
    while True:
        interruption.is_safe = False
        with run.locks:
            run.history.n_steps += run.learn_offline(last_step - run.n_steps)
        interruption.is_safe = True
        yield []


def _step(run: Run, driver: Driver, interruption: Interruption) -> tuple[Outcomes | None, Seen | None]:
    lanes = run.lanes
    try:
        interruption.is_safe = True
        starts = driver.starts()
        seen = starts and run.check(starts)
        interruption.is_safe = False
        waiting = driver.waiting
        which = lanes.which(waiting)
        with run.locks:
            if starts and seen:
                run.begin(lanes, starts, seen)
            # A vector env ignores the action of a lane that it is about to reset.
            if len(rows := waiting[lanes.is_live[which]]):
                actions = run.policy.explore(lanes, rows, run.rngs["training"], is_training=True)
                lanes.action[lanes.which(rows)] = actions
        interruption.is_safe = True
        outcomes = driver.step(lanes.action[which], run.actions)
        arrivals = outcomes and run.check(outcomes)
        interruption.is_safe = False
    except BaseException as error:
        # The env's state is now unknown. What is stored stays, as if a time limit had ended the episode.
        driver.abandon()
        with run.locks:
            lanes.is_live[:] = False
        if interruption.requested and isinstance(error, Exception):
            raise KeyboardInterrupt from error  # The signal has reached the env's processes too.
        if type(error) in (ValueError, RuntimeError):
            message = f"At step {run.n_steps + 1}: {error}"
            raise type(error)(message).with_traceback(error.__traceback__) from error.__cause__
        raise
    return outcomes, arrivals
