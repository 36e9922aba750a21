from support.chaos.judge import Verdict, check
from support.chaos.run import ChaosRun
from vocsense_gateway.site import Site
from vocsense_gateway.store import tables


def test_kills_an_outage_clock_steps_a_clone_a_full_disk_and_a_restore_lose_and_double_nothing(
    program, tmp_path
):
    program("mosquitto")
    verdicts, killed = ChaosRun(tmp_path, seed=1, kills=8, outage_days=1).run()

    assert killed.keys() == {"box", "broker", "gateway"}
    for verdict in verdicts:
        assert (verdict.lost, verdict.doubled, verdict.wrong_means) == (0, 0, [])
        assert verdict.readings > 2000
        assert verdict.dated_late > 250
        assert verdict.means > 80

    # The judge itself can fail.
    with Site(tmp_path / "site").open_store() as store:
        with store.write() as connection:
            connection.execute(tables.packs.delete().where(tables.packs.c.readings == 30))
            connection.execute(tables.hours.update().values(mean=tables.hours.c.mean + 0.001))
        check(store, "outage", [tmp_path / "outage"], spoilt := Verdict())
    assert spoilt.lost >= 600
    assert len(spoilt.wrong_means) == spoilt.means
