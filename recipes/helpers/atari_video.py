"""A GIF of an agent at play, with each action's value and its spread beside the game."""

from pathlib import Path
from typing import Any, NamedTuple, cast

import gymnasium
import numpy as np
from PIL import Image, ImageDraw

from kerashyper.agents import Agent

MILLISECONDS_A_STEP = 70  # Four frames at 60 Hz, to the hundredth of a second that a GIF allows.
WIDTH = 660
HEIGHT = 420
SCREEN_WIDTH = 320
BARS_FROM = 440
BARS_TO = 645


class Moment(NamedTuple):
    screen: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    action: int
    score: float


def record(agent: Agent, path: Path, steps: int) -> None:
    """Play the start of one game, with one sampled index."""
    moments: list[Moment] = []
    score = 0.0
    ended = False
    with cast(gymnasium.Env, agent.make_env()) as env:
        game: Any = env.unwrapped
        (observation, _) = env.reset(seed=0)
        index = agent.sample_index()
        while len(moments) < steps and not ended:
            action = agent.act(observation, index=index)
            moments.append(Moment(game.ale.getScreenRGB(), *agent.q_values(observation), action, score))
            observation, reward, terminated, truncated, _ = env.step(action)
            score = score + float(reward)
            ended = terminated or truncated
        names = game.get_action_meanings()
    first, *rest = (_draw(moment, names) for moment in moments)
    first.save(path, save_all=True, append_images=rest, duration=MILLISECONDS_A_STEP, loop=0)


def _draw(moment: Moment, names: list[str]) -> Image.Image:
    picture = Image.new("RGB", (WIDTH, HEIGHT), "white")
    picture.paste(Image.fromarray(moment.screen).resize((SCREEN_WIDTH, HEIGHT), Image.Resampling.NEAREST))
    pen = ImageDraw.Draw(picture)
    left = SCREEN_WIDTH + 10
    pen.text((left, 8), f"Score {moment.score:g}. Each action's value, and one standard deviation", "black")
    # Values change far more through a game than between actions, so one axis for all frames would hide the spreads.
    limits = (moment.mean - moment.std).min(), (moment.mean + moment.std).max()
    ends = np.interp([moment.mean - moment.std, moment.mean, moment.mean + moment.std], limits, (BARS_FROM, BARS_TO))
    for action, (name, (low, middle, high)) in enumerate(zip(names, ends.T, strict=True)):
        row = 30 + (action + 0.5) * 360 / len(names)
        colour = "crimson" if action == moment.action else "steelblue"
        pen.text((left, row), name, colour, anchor="lm")
        pen.line((low, row, high, row), colour, 4)
        pen.line((middle, row - 6, middle, row + 6), "black", 2)
    for position, limit, anchor in zip((BARS_FROM, BARS_TO), limits, ("lm", "rm"), strict=True):
        pen.text((position, HEIGHT - 14), f"{limit:.2f}", "black", anchor=anchor)
    return picture
