import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from kerashyper.spaces.actions import ActionCodec
from kerashyper.spaces.config import space_from_config, space_to_config
from kerashyper.spaces.observations import ObservationCodec

NESTED = spaces.Dict(
    a=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
    b=spaces.MultiDiscrete([2, 3], start=[5, 0]),
    c=spaces.Box(np.array([-np.inf, 0]), np.array([1, np.inf]), dtype=np.float64),
)


def test_nested_observation_by_hand():
    codec = ObservationCodec(NESTED)
    (vector,) = codec.encode({"c": [0.5, 7], "b": [6, 0], "a": (1, [True, False])})
    assert vector.tolist() == [0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 0.5, 7]
    assert vector.dtype == np.float32


@pytest.mark.parametrize(
    ("shape", "dtype", "image_shape"),
    [
        ((64, 48, 3), np.uint8, (64, 48, 3)),
        ((3, 64, 48), np.uint8, (64, 48, 3)),
        ((7, 7, 20), np.float32, (7, 7, 20)),
        ((20, 7, 7), np.int64, (7, 7, 20)),
        ((84, 84), np.float32, (84, 84, 1)),
        ((4, 32, 30, 3), np.uint8, (32, 30, 12)),
    ],
)
def test_images_are_recognized_in_any_layout(shape, dtype, image_shape):
    space = spaces.Box(0, 255, shape, dtype)
    codec = ObservationCodec(space)
    assert codec.parts[0].image_shape == image_shape
    assert codec.encode(space.sample())[0].dtype == (np.float32 if dtype == np.float32 else np.uint8)


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (spaces.Box(0, 1, (4,)), [0, 0, 0], r"shape \(3,\).*shape \(4,\)"),
        (spaces.Box(0, 1, (2,)), [0, np.nan], "NaN"),
        (spaces.Box(0, 1, (2,)), (np.zeros(2), {}), r"reset\(\) returns"),
        (spaces.Box(0, 1, (2,)), None, "must be numbers"),
        (spaces.Box(0, 255, (8, 8, 3), np.uint8), np.full((8, 8, 3), 0.5), "whole numbers"),
        (spaces.Discrete(3), 3, "outside its space"),
        (spaces.Discrete(3), -1, "outside its space"),
        (spaces.Discrete(3), 0.5, "outside its space"),
        (NESTED, {"a": (0, [0, 0]), "c": [0, 0]}, "no entry 'b'"),
        (NESTED, {"a": (0, [0, 0]), "b": [0, 0], "c": [0, 0]}, r"observation\['b'\].*outside"),
    ],
)
def test_bad_observations_are_explained(space, observation, message):
    with pytest.raises(ValueError, match=message):
        ObservationCodec(space).encode(observation)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Dict(note=spaces.Text(5)), r"\['note'\] has a Text"),
        (spaces.Sequence(spaces.Discrete(2)), "Sequence"),
        (spaces.Graph(spaces.Discrete(2), None), "Graph"),
        (spaces.Discrete(10**9), "limit is 1,000,000"),
        (spaces.MultiDiscrete([10**9, 2]), "limit is 100,000"),
        (spaces.Dict(), "empty"),
    ],
)
def test_unsupported_observation_spaces_are_named(space, message):
    with pytest.raises(ValueError, match=message):
        ObservationCodec(space)


@pytest.mark.parametrize(
    "space", [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]), spaces.MultiBinary(3)]
)
def test_actions_are_numbered_one_to_one(space):
    codec = ActionCodec(space)
    members = [codec.decode(number) for number in range(codec.n)]
    assert all(map(space.contains, members))
    assert list(map(codec.encode, members)) == list(range(codec.n))
    assert {codec.encode(space.sample()) for _ in range(300)} == set(range(codec.n))


@pytest.mark.parametrize("mask", [([0, 1], [1, 0, 1]), [0, 1, 1, 0, 1], [0, 0, 0, 1, 0, 1], [[0, 0, 0], [1, 0, 1]]])
def test_each_spelling_of_a_multi_discrete_mask(mask):
    assert ActionCodec(spaces.MultiDiscrete([2, 3])).mask(None, mask).tolist() == [0, 0, 0, 1, 0, 1]


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (spaces.Discrete(2), [0, 0], "allows no action"),
        (spaces.Discrete(2), [1, 1, 1], "has 2 actions"),
        (spaces.Discrete(2), [0, -np.inf], "1 for allowed"),
        (spaces.MultiDiscrete([2, 2]), [1, 0, 0, 1], "ambiguous"),
    ],
)
def test_bad_masks_are_explained(space, mask, message):
    with pytest.raises(ValueError, match=message):
        ActionCodec(space).mask(None, mask)


@pytest.mark.parametrize("space", [NESTED, spaces.Box(0, 1, (2, 2), bool), spaces.MultiBinary([2, 3])])
def test_spaces_survive_json(space):
    assert space_from_config(json.loads(json.dumps(space_to_config(space)))) == space


@pytest.mark.parametrize("channels_first", [True, False])
def test_a_halved_picture_has_the_rounded_mean_of_each_block(channels_first):
    picture = np.zeros((1, 12, 10), np.uint8)
    picture[0, :2, :4] = [[255, 255, 1, 0], [255, 255, 1, 0]]
    picture = picture if channels_first else np.moveaxis(picture, 0, -1)
    codec = ObservationCodec(spaces.Box(0, 255, picture.shape, np.uint8), halves=True)
    expected = np.zeros((6, 5))
    expected[0, :2] = 255, 1
    np.testing.assert_array_equal(codec.encode(picture)[0].squeeze(), expected)
    np.testing.assert_array_equal(
        codec.encode_batch(np.stack([0 * picture, picture]), np.array([1]))[0].squeeze(), expected
    )


def test_a_vector_envs_batch_is_encoded_as_its_observations_are_and_unread_ones_may_be_anything():
    parts = {"at": spaces.Box(-1, 1, (2, 2)), "kind": spaces.Discrete(3, start=2), "keys": spaces.MultiDiscrete([2, 3])}
    space = spaces.Dict(parts | {"view": spaces.Box(0, 255, (2, 6, 6, 3), np.uint8)})
    codec = ObservationCodec(space)
    batch = batch_space(space, 4).sample()
    rows = codec.split(batch)
    batch["at"][1] = np.nan
    batch["kind"][1] = 9
    places = np.array([0, 2, 3])
    for found, each in zip(
        codec.encode_batch(batch, places), codec.encode_each([rows[at] for at in places]), strict=True
    ):
        np.testing.assert_array_equal(found, each)
    batch["at"][1] = 0
    with pytest.raises(ValueError, match=r"\['kind'\] is 9, which is outside"):
        codec.encode_batch(batch, np.arange(4))
