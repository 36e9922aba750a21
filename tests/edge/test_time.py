import numpy as np
import pytest

from support.boxes import START, box, delivered, power_cut, request, run
from vocsense_core.flags import Flag
from vocsense_core.records import Anchor, Event, Health, Reading
from vocsense_edge.clock import SystemClock, VirtualClock
from vocsense_edge.control import Maintain

MONTHS = 200 * 86_400 + 3


def test_fault_17_readings_from_before_the_sync_are_marked_and_an_anchor_dates_them(tmp_path):
    running = run(power_cut(run(box(tmp_path), 60), synchronised=False, error_s=-MONTHS), 100)
    running.clock.synchronised, running.clock.error_s = True, 0
    got = delivered(run(running, 100))
    readings = [reading for reading in got.of(Reading) if reading.boot == running.clock.boot]
    [anchor] = [anchor for anchor in got.of(Anchor) if anchor.boot == running.clock.boot]
    early = [reading for reading in readings if not reading.clock_trusted]
    assert len(early) == 9 and max(reading.time_ms for reading in early) < 1000 * START
    # The virtual monotonic clock is the true time.
    assert all(anchor.time_ms + r.uptime_ms - anchor.uptime_ms == r.uptime_ms for r in early)
    assert all(r.time_ms == r.uptime_ms and r.time_ms % 10_000 == 0 for r in readings[9:])
    assert np.diff([reading.uptime_ms for reading in readings]).max() <= 15_000
    assert len(got.of(Reading)) == 6 + len(readings)


@pytest.mark.parametrize("step_s", [-3600, 7200])
def test_a_step_of_a_trusted_clock_loses_no_period_and_is_reported(tmp_path, step_s):
    running = run(box(tmp_path), 60)
    running.clock.error_s = step_s
    got = delivered(run(running, 60))
    assert (got.series("voc")[0] - START).tolist() == [
        *range(0, 60, 10),
        *range(step_s + 60, step_s + 120, 10),
    ]
    assert f"{step_s:+d} s" in next(event.text for event in got.of(Event) if event.kind == "clock stepped")


def test_once_synchronised_a_boot_keeps_its_time_through_an_outage_a_wrong_date_and_a_restart(tmp_path):
    running = run(box(tmp_path), 30)
    running.clock.synchronised, running.clock.error_s = False, -MONTHS
    run(running, 30).close()
    got = delivered(run(box(tmp_path, clock=running.clock), 30))
    assert (got.series("voc")[0] - START).tolist() == list(range(0, 90, 10))
    assert all(reading.clock_trusted for reading in got.of(Reading))


def test_a_check_made_before_the_sync_is_not_overdue_after_it(tmp_path):
    running = box(tmp_path, clock=VirtualClock(START, synchronised=False, error_s=-MONTHS))
    routine = running.perform(request("check", 1000))
    running.clock.synchronised, running.clock.error_s = True, 0
    due_ms = delivered(run(running, 300)).of(Health)[-1].checks_due_ms["voc"]
    assert not routine.clock_trusted
    assert due_ms == routine.end_uptime_ms + 60 * 86_400_000


def in_maintenance(running):
    return bool(run(running, 20)._latest.flags[0, -1] & Flag.MAINTENANCE)


def test_maintenance_begun_before_the_sync_outlasts_a_reboot_after_it(tmp_path):
    running = box(tmp_path, clock=VirtualClock(START, synchronised=False, error_s=-MONTHS))
    running.carry_out(Maintain(minutes=60))
    running.clock.synchronised, running.clock.error_s = True, 0
    assert in_maintenance(power_cut(run(running, 20)))


def test_maintenance_that_ran_out_while_the_box_was_off_ends_as_soon_as_it_knows_the_time(tmp_path):
    running = box(tmp_path)
    running.carry_out(Maintain(minutes=480))
    running.clock.now += 86_400
    running = power_cut(running, synchronised=False, error_s=-86_400)
    assert in_maintenance(running)
    running.clock.synchronised, running.clock.error_s = True, 0
    assert not in_maintenance(running)


def test_the_system_clock_names_its_boot_and_reads_the_kernels_word(mocker):
    clock = SystemClock()
    assert clock.boot == SystemClock().boot and 0 < clock.boot < 2**63
    assert clock.trusted() in (True, False)
    clock._libc = mocker.Mock(
        **{"adjtimex.side_effect": [0, 1, 5, -1]}
    )  # OK, leap second, unsynced, forbidden
    assert [clock.trusted() for _ in range(4)] == [True, True, False, False]
