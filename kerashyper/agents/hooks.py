"""The base class of callbacks, and the progress bar."""

from typing import TYPE_CHECKING

from tqdm.auto import tqdm

from kerashyper.agents.trainer import Episode

if TYPE_CHECKING:
    from kerashyper.agents.agent import Agent


class Callback:
    """Subclass this, and override what you need. A callback may act, evaluate, save, or call `agent.stop()`."""

    def on_fit_begin(self, agent: "Agent", steps: int) -> None:
        """Called as `fit` or `partial_fit` starts, with the number of steps that it was asked for."""

    def on_episode_end(self, agent: "Agent", episode: Episode) -> None:
        """Called for each training episode that ends, before `on_step`."""

    def on_step(self, agent: "Agent") -> None:
        """Called after each step. A vector env adds several to `agent.n_steps_` at once."""

    def on_fit_end(self, agent: "Agent", error: BaseException | None) -> None:
        """Called however training ends. `error` is what ended it: a `KeyboardInterrupt` for Ctrl-C."""


class ProgressBar(Callback):
    def on_fit_begin(self, agent: "Agent", steps: int) -> None:
        self._first_step = agent.n_steps_
        self._bar = tqdm(total=steps, unit=" steps", mininterval=0.5, dynamic_ncols=True, desc=type(agent).__name__)

    def on_step(self, agent: "Agent") -> None:
        if self._bar.update(agent.n_steps_ - self._first_step - self._bar.n):
            self._show_return(agent)

    def on_fit_end(self, agent: "Agent", error: BaseException | None) -> None:
        self._show_return(agent)
        self._bar.close()

    def _show_return(self, agent: "Agent") -> None:
        if recent := agent.history_["return"][-20:]:
            self._bar.set_postfix_str(f"return {sum(recent) / len(recent):.4g}", refresh=False)
