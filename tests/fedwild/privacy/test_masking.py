import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from fedwild.errors import InputError, Refusal
from fedwild.privacy.masked_sum import MaskedSum, SumFailed
from fedwild.privacy.masking import MaskingSite, SumLabel
from fedwild.privacy.masks import decode, encode, generate_key, public_key, self_mask

KEYS = {name: generate_key() for name in "abcdef"}
PINNED = {name: public_key(key) for name, key in KEYS.items()}
FIRST, SECOND = (SumLabel("run", 1, "train", attempt) for attempt in range(2))


def values_of(name):
    generator = np.random.default_rng(ord(name))
    return {"update": generator.normal(0, 100, (7, 3)), "count": float(ord(name))}


def plain_sum(members):
    return sum(values_of(name)["update"] for name in members)


@pytest.fixture
def site(tmp_path):
    """Build the site anew for every message, as a fresh process would."""
    return lambda name, pinned=PINNED, **options: MaskingSite(
        name, KEYS[name], pinned, tmp_path / name, **options
    )


def collect(site, label, members, senders=None):
    total = MaskedSum(members)
    for name in senders or members:
        total.add(name, site(name).mask(values_of(name), label, list(members)))
    return total


def seeds(site, label, members):
    return {name: site(name).reveal(label) for name in members}


def test_the_secure_sum_agrees_with_the_plain_sum(site):
    sums = collect(site, FIRST, "fbcdea").open(seeds(site, FIRST, "abcdef"))
    assert sums.keys() == {"update", "count"}
    assert np.abs(sums["update"] - plain_sum("abcdef")).max() < 1e-8
    assert (sums["count"].shape, sums["count"]) == ((), sum(b"abcdef"))


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(-1e5, 1e5), min_size=3, max_size=40))
def test_fixed_point_sums_are_accurate(values):
    words = encode(values, len(values), "x")
    assert abs(decode(words.sum(keepdims=True))[0] - math.fsum(values)) < 1e-8


@pytest.mark.parametrize("members", [3, 4, 7, 4096])
@pytest.mark.parametrize("sign", [1, -1])
def test_values_up_to_the_limit_do_not_wrap_and_the_limit_is_refused(members, sign):
    limit = sign * 2**31 / members
    words = encode([limit * (1 - 1e-12)] * members, members, "x")
    assert decode(words.sum(keepdims=True))[0] == pytest.approx(sign * 2**31)
    with pytest.raises(Refusal, match="overflow"):
        encode(limit, members, "x")


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e9, 1e308])
def test_a_value_that_cannot_be_summed_is_refused_by_channel(site, value):
    with pytest.raises(Refusal, match="'update' holds"):
        site("a").mask({"update": [0, value]}, FIRST, list("abc"))


def without_self_mask(site, label, channel="x", size=20_000):
    """Return what the server knows of one site's zeros once it has the seed."""
    upload = site("a").mask({"x": np.zeros(size), "y": np.zeros(size)}, label, list("abc"))
    return upload[channel] - self_mask(site("a").reveal(label), channel, size)


def test_one_upload_is_uniform_before_and_after_its_seed_is_revealed(site):
    upload = site("b").mask({"x": np.zeros(20_000)}, FIRST, list("abc"))["x"]
    for words in (upload, without_self_mask(site, FIRST)):
        for byte in words.view(np.uint8).reshape(-1, 8).T:
            assert stats.chisquare(np.bincount(byte, minlength=256)).pvalue > 1e-10


def test_pair_masks_are_fresh_for_each_run_round_step_attempt_and_channel(site):
    changes = [{}, {"run": "other"}, {"round": 2}, {"step": "measure"}, {"attempt": 1}]
    masks = [without_self_mask(site, replace(FIRST, **change), size=8) for change in changes]
    masks.append(without_self_mask(site, FIRST, "y", size=8))
    assert len(np.unique(masks)) == 6 * 8


def test_a_dropout_is_redone_and_its_late_upload_opens_nothing(site):
    abandoned = collect(site, FIRST, "abcd", senders="abc")
    assert abandoned.missing == ["d"]
    with pytest.raises(SumFailed, match="No upload from d"):
        abandoned.open({})
    redone, revealed = collect(site, SECOND, "abc"), seeds(site, SECOND, "abc")
    assert np.abs(redone.open(revealed)["update"] - plain_sum("abc")).max() < 1e-8

    abandoned.add("d", site("d").mask(values_of("d"), FIRST, list("abcd")))
    for name in "abc":
        with pytest.raises(Refusal, match="already opened round 1's 'train'"):
            site(name).reveal(FIRST)
    with pytest.raises(SumFailed, match="did not cancel"):
        abandoned.open(revealed | seeds(site, FIRST, "d"))


def test_a_site_that_vanishes_between_the_steps_loses_the_sum_until_it_returns(site):
    total, revealed = collect(site, FIRST, "abcd"), seeds(site, FIRST, "abc")
    with pytest.raises(SumFailed, match="No seed from d"):
        total.open(revealed)
    with pytest.raises(Refusal, match="already opened round 1"):
        site("a").mask({"update": 1.0}, SECOND, list("abc"))
    assert np.allclose(total.open(seeds(site, FIRST, "abcd"))["update"], plain_sum("abcd"))


@pytest.mark.parametrize("change", [{"round": 2}, {"run": "other"}, {"step": "again"}])
def test_a_new_label_does_not_reopen_the_same_values_for_other_members(site, change):
    later = replace(FIRST, **change)
    collect(site, FIRST, "abcd")
    collect(site, later, "abc")
    seeds(site, FIRST, "abcd")
    with pytest.raises(Refusal, match="very same values"):
        site("a").reveal(later)


def test_zeros_may_stand_in_for_a_statistic_among_any_members(site):
    for number, members in enumerate(["abcd", "abc"]):
        label, total = replace(FIRST, round=number), MaskedSum(members)
        for name in members:
            total.add(name, site(name).mask({"x": number * (name != "a")}, label, list(members)))
        assert total.open(seeds(site, label, members)) == {"x": 2 * number}


def test_members_may_change_between_rounds_when_the_values_do(site):
    collect(site, FIRST, "abcd").open(seeds(site, FIRST, "abcd"))
    later, total = replace(FIRST, round=2), MaskedSum("abc")
    for name in "abc":
        total.add(name, site(name).mask({"update": 2.0}, later, list("abc")))
    assert total.open(seeds(site, later, "abc")) == {"update": 6.0}


def test_a_resumed_server_may_redo_a_sum_over_the_same_members(site):
    sums = [collect(site, each, "abc").open(seeds(site, each, "abc")) for each in (FIRST, SECOND)]
    assert np.array_equal(sums[0]["update"], sums[1]["update"])


def test_a_repeated_label_gives_the_same_upload_or_a_refusal(site):
    first, retry = (site("a").mask({"x": [1.0]}, FIRST, list("abc")) for _ in range(2))
    assert first["x"] == retry["x"]
    for values, members in [([2.0], "abc"), ([1.0], "abd"), ([[1.0]], "abc")]:
        with pytest.raises(Refusal, match="never used twice"):
            site("a").mask({"x": values}, FIRST, list(members))


@pytest.mark.parametrize("difference", ["members", "context", "pinned"])
def test_sites_that_were_told_different_things_give_no_sum(site, difference):
    total = collect(site, FIRST, "abc", senders="ab")
    pinned = PINNED | {"a": public_key(generate_key())} if difference == "pinned" else PINNED
    members = list("abcd" if difference == "members" else "abc")
    context = b"another model" if difference == "context" else b""
    total.add("c", site("c", pinned).mask(values_of("c"), FIRST, members, context=context))
    with pytest.raises(SumFailed, match="did not cancel"):
        total.open(seeds(site, FIRST, "abc"))


@pytest.mark.parametrize(
    ("members", "message"),
    [("ab", "at least 3"), ("abb", "only once"), ("bcd", "must list 'a'"), ("abz", "key for z")],
)
def test_unsafe_member_lists_are_refused(site, members, message):
    with pytest.raises(Refusal, match=message):
        site("a").mask({"x": 1.0}, FIRST, list(members))


def test_a_site_may_demand_more_members_but_not_fewer(site):
    with pytest.raises(Refusal, match="at least 4"):
        site("a", minimum_members=4).mask({"x": 1.0}, FIRST, list("abc"))
    with pytest.raises(InputError, match="3 or more"):
        site("a", minimum_members=2)
    with pytest.raises(SumFailed, match="at least 3"):
        MaskedSum("ab")


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"a": public_key(generate_key())}, "does not match"),
        ({"b": PINNED["c"]}, "same pinned key"),
        ({"b": b"short"}, "usable"),
        ({"b": bytes(32)}, "usable"),
    ],
)
def test_bad_keys_are_found_at_once(site, wrong, message):
    with pytest.raises(InputError, match=message):
        site("a", PINNED | wrong)


def test_nothing_is_revealed_without_a_sound_record(site, tmp_path):
    with pytest.raises(Refusal, match="masked nothing"):
        site("a").reveal(FIRST)
    collect(site, FIRST, "abc")
    site("a").reveal(FIRST)
    next(tmp_path.glob("a/secure_sum/sum-*")).write_bytes(b"")
    with pytest.raises(Refusal, match="unreadable"):
        site("a").reveal(FIRST)


def test_a_malformed_upload_is_named_and_leaves_the_sum_usable(site):
    total = MaskedSum("abc", {"update": [7, 3], "count": []})
    uploads = {name: site(name).mask(values_of(name), FIRST, list("abc")) for name in "abc"}
    for words in (np.zeros((7, 3)), np.zeros(21, np.uint64)):
        with pytest.raises(SumFailed, match="Site 'a' sent"):
            total.add("a", uploads["a"] | {"update": words})
    for name, upload in uploads.items():
        total.add(name, upload)
    with pytest.raises(SumFailed, match="twice"):
        total.add("a", uploads["a"])
    assert np.allclose(total.open(seeds(site, FIRST, "abc"))["update"], plain_sum("abc"))
