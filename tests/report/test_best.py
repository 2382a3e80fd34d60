from gpuyard.runs.journal import Exit
from tests.client.conftest import idle  # noqa: F401


def test_best_prints_one_id_and_says_aside_when_that_may_mislead(idle):  # noqa: F811
    def ended(result, loss):
        idle.start(run := idle.submit())
        idle.end(run, Exit(result, began=True, metrics={"loss": loss}))
        return run

    worse, best, failed = ended("succeeded", 0.5), ended("succeeded", 0.25), ended("exit", 0.1)
    shown = idle.cli("compare", worse, best, failed, "--best")
    assert (shown.out, shown.err) == (f"{best}\n", "By loss, lowest first: 0.25\n")
    assert [run["id"] for run in idle.json("compare", worse, best, "--best", "--highest")["runs"]] == [worse]
    assert "is `failed`" in idle.cli("compare", failed, "--best").err
    assert "1 run still to end" in idle.cli("compare", best, idle.submit(), "--best").err
    assert "No run is best" in idle.cli("compare", ended("succeeded", None), "--best", status=2).err
