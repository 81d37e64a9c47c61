import asyncio
import builtins
import dataclasses
import itertools
import json
import math
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from lzreplay import ReplayFormatError, ReplayProofError, ReplayUsageError
from lzreplay.sim import (
    Faults,
    IncompleteDecisionTape,
    ReplayCapsule,
    ReplayIdentity,
    ReplayIdentityMismatch,
    UnreproducibleRun,
    load_capsule,
    replay_sim_case,
    run_sim_case,
    save_capsule,
)
from lzreplay.sim._recording.tape import bytes_digest
from lzreplay.sim._runs.capsule import _checksum

IDENTITY = ReplayIdentity(build="build", sut="sut")


async def scenario(world):
    """It ignores what it draws, so that nothing but the replay's own checks can notice an edit."""
    world.record("started", {"é": [1.5, math.inf], "id": b"\0"})
    for _ in range(2):
        world.choose_u64("id")
        world.choose_bool("coin")
        world.choose_bool("coin")
        world.choose_bytes("noise", 2)
        world.node("a").endpoint.send("b", None)
        await asyncio.gather(asyncio.sleep(1), asyncio.sleep(1))
    world.choose_int_less_than("die", 6)


REPORT = run_sim_case(scenario, seed=7, faults=Faults(message_loss=0.5))
DATA = ReplayCapsule.encode(REPORT, IDENTITY)


def replay(capsule, **options):
    return replay_sim_case(scenario, capsule, IDENTITY, **options)


def edited(edit, reseal=False):
    document = json.loads(DATA)
    edit(document)
    if reseal:
        document["checksum"] = _checksum(document)
    return json.dumps(document)


def test_a_passing_run_round_trips_and_replays_with_its_own_faults(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(builtins, "open")
        capsule = ReplayCapsule.decode(ReplayCapsule.encode(REPORT, IDENTITY))
    assert capsule == ReplayCapsule(IDENTITY, REPORT)
    assert replay(capsule) == REPORT


def test_a_failure_replays_and_leaving_out_a_check_is_noticed():
    for verdict in (True, False):
        checks = {"verdict": lambda world, verdict=verdict: verdict}
        report = run_sim_case(scenario, checks=checks)
        capsule = ReplayCapsule.decode(ReplayCapsule.encode(report, IDENTITY))
        assert replay(capsule, checks=checks).failure == report.failure
        assert replay(capsule).failure.kind == "replay_diverged"


def test_metadata_with_non_finite_floats_is_strict_json():
    metadata = {"high": math.inf, "low": -math.inf, "unknown": math.nan, "word": "nan", "half": 0.5, "$": 1}
    data = ReplayCapsule.encode(run_sim_case(scenario, metadata=metadata), IDENTITY)
    json.loads(data, parse_constant=pytest.fail)
    decoded = ReplayCapsule.decode(data).report.options.metadata
    assert {key: repr(decoded[key]) for key in decoded} == {key: repr(metadata[key]) for key in metadata}


def test_times_beyond_64_bits_round_trip():
    report = run_sim_case(lambda world: (world.clock.sleep(1e12), world.choose_bool("late")))
    assert ReplayCapsule.decode(ReplayCapsule.encode(report, IDENTITY)).report == report


def test_a_divergent_run_is_no_capsule():
    runs = itertools.count()
    with pytest.raises(UnreproducibleRun):
        ReplayCapsule.encode(run_sim_case(lambda world: world.record("id", next(runs))), IDENTITY)


def test_an_incomplete_tape_is_refused_when_read():
    with pytest.raises(IncompleteDecisionTape):
        ReplayCapsule.decode(edited(lambda document: document["tape"].update(complete=False)))


@pytest.mark.parametrize("field", json.loads(DATA)["identity"])
def test_another_identity_is_refused_by_name(field):
    other = 9 if isinstance(json.loads(DATA)["identity"][field], int) else "other"
    capsule = ReplayCapsule.decode(edited(lambda document: document["identity"].update({field: other})))
    with pytest.raises(ReplayIdentityMismatch, match=f"{field} was {other!r}") as caught:
        replay(capsule)
    assert caught.value.fields == (field,)
    assert replay(capsule, allow_changed=[field]).failure is None


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda document: document.update(version=2, novelty=1), "capsule version 2"),
        (lambda document: document["tape"].update(version=2), "tape version 2"),
        (lambda document: document.pop("format"), "not a replay capsule"),
        (lambda document: document.pop("trace"), "missing required field `trace`"),
        (lambda document: document["options"].update(seed=-1), "the seed"),
        (lambda document: document["options"]["faults"].update(disk_error=2), "disk_error"),
        (lambda document: document["identity"].update(build=" "), "build"),
        (lambda document: document["hashing"].update(seed=2**40), "hash seed"),
        (lambda document: document["trace"][0].update(payload={"$eval": "1"}), "event 0"),
        (lambda document: document["tape"]["decisions"][1].update(site_id="A"), "decision 1"),
        (lambda document: document["tape"]["decisions"][1].update(preceding_event=999), "decision 1"),
        (lambda document: document["tape"]["decisions"][3].update(data="00"), "decision 3"),
        (lambda document: document["tape"]["decisions"][2].update(selected="1"), r"decisions\[2\].selected"),
    ],
)
def test_unknown_versions_and_malformed_content_are_refused(edit, message):
    with pytest.raises(ReplayFormatError, match=message):
        ReplayCapsule.decode(edited(edit, reseal=True))


def test_an_edited_seed_fails_the_checksum():
    with pytest.raises(ReplayFormatError, match="checksum"):
        ReplayCapsule.decode(edited(lambda document: document["options"].update(seed=8)))


@st.composite
def tapes_with_one_edit(draw):
    tape = list(run_sim_case(scenario, seed=(seed := draw(st.integers(0, 5)))).tape)
    index = draw(st.integers(0, len(tape) - 1))
    old, step = tape[index], draw(st.integers(1, 5))
    data = old.data and bytes([old.data[0] ^ step, *old.data[1:]])
    limit = old.alternatives.limit
    selected = bytes_digest(data) if data else (old.selected + 1 + step % (limit - 1)) % limit
    tape[index : index + 1] = draw(
        st.sampled_from(
            [
                [],
                [old, draw(st.sampled_from(tape))],
                [draw(st.sampled_from(tape)), old],
                [replace(old, selected=selected, data=data)],
                [replace(old, site_id="other")],
                [replace(old, microstep=old.microstep + step)],
                [replace(old, logical_time_ns=old.logical_time_ns + step)],
                [replace(old, preceding_event=None)],
                [replace(old, alternatives=replace(old.alternatives, size=old.alternatives.size + step))],
            ]
        )
    )
    return dataclasses.replace(run_sim_case(scenario, seed=seed), tape=tuple(tape))


@settings(max_examples=400)
@given(tapes_with_one_edit())
def test_one_decision_changed_dropped_or_added_never_replays_as_a_success(report):
    """With a valid checksum, and in memory too, so that it is the replay which notices."""
    for load in (
        lambda: ReplayCapsule(IDENTITY, report),
        lambda: ReplayCapsule.decode(ReplayCapsule.encode(report, IDENTITY)),
    ):
        try:
            failure = replay(load()).failure
        except (ReplayFormatError, ReplayUsageError):
            continue
        assert failure is not None and failure.kind == "replay_diverged"


def places(node):
    for key, member in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(member, dict | list):
            yield from places(member)


TAGS = st.sampled_from(
    [
        "$bytes",
        "$int",
        "$float",
        "$str",
        "$decimal",
        "$uuid",
        "$datetime",
        "$timedelta",
        "$tuple",
        "$set",
        "$map",
        "a",
    ]
)
junk = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "x", "00", "9" * 30, "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TAGS, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=600)
@given(st.randoms(use_true_random=True), junk, st.booleans())
def test_any_field_replaced_or_removed_gives_a_typed_error_or_a_sound_replay(rng, value, remove):
    document = json.loads(DATA)
    node, key = rng.choice(list(places(document)))
    if remove:
        del node[key]
    else:
        node[key] = value
    if json.dumps(document) != json.dumps(json.loads(DATA)):
        with pytest.raises(ReplayProofError):
            replay(ReplayCapsule.decode(json.dumps(document)))
    try:
        document["checksum"] = _checksum(document)
    except ValueError:
        return
    try:
        capsule = ReplayCapsule.decode(json.dumps(document))
        # A replay under a watchdog or another hash seed would start an interpreter.
        if capsule.report.options.watchdog_s is None and capsule.report.hashing == REPORT.hashing:
            replayed = replay(capsule)
            assert replayed.failure or (replayed.tape, replayed.trace) == (REPORT.tape, REPORT.trace)
    except ReplayProofError:
        pass


@settings(max_examples=300)
@given(st.integers(0, len(DATA)), st.integers(0, 3) | st.just(len(DATA)), st.binary(max_size=3))
def test_damaged_bytes_give_a_typed_error_or_the_same_run(start, length, inserted):
    try:
        capsule = ReplayCapsule.decode(DATA[:start] + inserted + DATA[start + length :])
        replay(capsule)
    except ReplayProofError:
        return
    assert capsule.report == REPORT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_capsule_as_windows_and_editors_save_it(tmp_path, encoding):
    text = json.dumps(json.loads(DATA), indent="\t", sort_keys=True, ensure_ascii=False)
    (tmp_path / "saved.json").write_text(f"{text}\n\n", encoding=encoding, newline="\r\n")
    assert load_capsule(tmp_path / "saved.json").report == REPORT


def test_limits_give_a_quick_refusal(monkeypatch):
    with pytest.raises(ReplayFormatError, match="nested deeper"):
        ReplayCapsule.decode(b"[" * 100_000)
    monkeypatch.setattr("lzreplay.sim._runs.capsule.MAX_DOCUMENT_BYTES", 1000)
    with pytest.raises(ReplayUsageError, match="too many for a capsule"):
        ReplayCapsule.encode(REPORT, IDENTITY)


def test_the_deepest_payload_that_can_be_recorded_can_be_read():
    payload = 0
    for _ in range(32):
        payload = {1: payload}
    report = run_sim_case(lambda world: world.record("deep", payload))
    assert ReplayCapsule.decode(ReplayCapsule.encode(report, IDENTITY)).report.trace[0].payload == payload


@pytest.mark.parametrize("sut", ["../../outside", "/absolute", "C:\\x", "..", "é" * 500])
def test_a_name_never_leaves_the_folder(tmp_path, sut):
    path = save_capsule(REPORT, ReplayIdentity("build", sut), tmp_path / "new")
    assert list(tmp_path.rglob("*.json")) == [path] and path.parent == tmp_path / "new"


def test_a_full_disk_leaves_the_earlier_capsule_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    path = save_capsule(REPORT, IDENTITY, tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ReplayUsageError, match="No space left"):
        save_capsule(REPORT, IDENTITY, tmp_path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == DATA
