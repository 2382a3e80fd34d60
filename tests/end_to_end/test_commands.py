"""Commands from the command line, and runs that are repeated."""

import json

from tests.support.docker import IMAGE

WORDS = ["two words", "it's", '"quoted"', "$HOME", "$(id)", "a\nb", "", "*", "--", "--debug", "--json", "-h", "é"]
SHOW = "import json, sys; print(json.dumps(sys.argv[1:]))"


def test_arguments_arrive_unchanged_and_a_rerun_has_the_first_runs_code(project):
    project.write("show.py", SHOW)
    project.job("cd .\npython3 show.py  # the arguments follow\n")
    ran = project.json("run", "--", "python3", "show.py", *WORDS)
    trained = project.json("train", "job.yaml", "--", *WORDS)
    project.write("show.py", "raise SystemExit(1)")
    again = project.json("rerun", "last")
    assert [json.loads(project.log(state["id"])) for state in (ran, trained, again)] == [WORDS] * 3
    assert again["reruns"] == trained["id"]


def test_a_rerun_has_the_first_runs_image_after_its_tag_has_moved(project, dockerd):
    project.local(runtime="docker", gpus=0)
    project.env["DOCKER_HOST"] = dockerd.host

    def move_tag(edition):
        dockerd.run("build", "--tag=moving:1", "-", input=f"FROM {IMAGE}\nENV EDITION={edition}\n")

    move_tag("first")
    first = project.json("run", "--image=moving:1", "--", "echo $EDITION")
    move_tag("second")
    assert project.log(project.json("rerun", first["id"])["id"]) == "first\n"
    dockerd.run("image", "rm", first["image_id"])
    assert "add `--set image=moving:1`" in project.json("rerun", first["id"], status=1)["message"]
    assert project.log(project.json("rerun", first["id"], "--set=image=moving:1")["id"]) == "second\n"


def test_the_file_that_takes_gpuyards_own_messages_is_no_part_of_the_code(project):
    project.job("test ! -e messages", env={"WARNED_OF": "$HOME"})
    with (project.root / "messages").open("w") as messages:
        project.run("train", stderr=messages)
    assert "is not expanded" in (project.root / "messages").read_text()
