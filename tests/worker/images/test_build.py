import os

from tests.support.folders import find
from tests.support.registry import PASSWORD, USER, small_image


def test_an_image_is_built_once_for_all_workers_and_again_only_when_what_it_reads_changes(project, two_hosts, registry):
    def train():
        run = project.json("train", env={"REGISTRY_PASSWORD": PASSWORD})
        logs = [project.log(run["id"], rank=rank) for rank in (0, 1)]
        assert logs[0].splitlines()[-1] == logs[1].splitlines()[-1]
        return run["image_id"], logs[0].splitlines()[-1], ["Building Dockerfile" in log for log in logs]

    registry.push("base:1", "base")
    # No two builds of this are equal.
    steps = "COPY pins.txt /\nRUN cat /version /pins.txt /proc/sys/kernel/random/uuid >/built\n"
    project.write("Dockerfile", f"FROM {registry.server}/base:1\n{steps}")
    project.write("pins.txt", b" first ")
    login = {"username": USER, "password_secret": "REGISTRY_PASSWORD", "server": registry.server}
    project.job("cat /built", build="Dockerfile", registry=login, **two_hosts)

    image, text, built = train()
    assert image.startswith("sha256:")
    assert text.startswith("base first ")
    assert built == [True, False]

    project.write("train.py", "print('an edit of the code')")
    os.utime(project.root / "pins.txt", (1, 1))
    assert train() == (image, text, [False, False])

    project.write("pins.txt", b" second ")
    other, text, built = train()
    assert other != image
    assert text.startswith("base second ")
    assert built == [True, False]


def test_a_failed_build_shows_what_its_step_said(project, one_node, dockerd):
    dockerd.run("import", "-", "small:1", input=small_image("one"), text=False)
    project.write("Dockerfile", "FROM small:1\nRUN cat /no-such-file\n")
    project.job("cat /version", build="Dockerfile")
    run = project.json("train", status=1)

    assert (run["reason"], run["message"]) == ("setup", "Rank 0 on local could not build Dockerfile.")
    assert any("/no-such-file: No such file" in line for line in run["evidence"])
    assert dockerd.containers() == []


def test_a_build_unused_for_weeks_is_cleared_but_not_an_image_of_the_nodes_owner(project, one_node, dockerd):
    def train(text):
        project.write("Dockerfile", f"FROM owners:1\nRUN echo {text} >/version\n")
        return project.json("train")["image"]

    dockerd.run("import", "-", "owners:1", input=small_image("one"), text=False)
    project.job("cat /version", image="owners:1")
    project.run("train")
    project.job("cat /version", build="Dockerfile")
    old = train("old")
    for entry in find(project.scratch, "cache/images/*.entry"):
        os.utime(entry, (1, 1))
    new = train("new")

    kept = dockerd.run("images", "--format={{.Repository}}:{{.Tag}}").stdout.split()
    assert (old in kept, new in kept, "owners:1" in kept) == (False, True, True)
