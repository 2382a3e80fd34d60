"""Runs that follow each other."""


def test_prepare_train_and_evaluate_run_in_order_on_each_others_results_with_the_client_gone(project, provider):
    project.local(nodes=1, gpus=0)
    go = project.scratch / "go"
    project.job(f"until [ -e {go} ]; do sleep 0.1; done; mkdir data; echo tokens > data/train.bin", "prepare.yaml")
    prepare = project.submit("prepare.yaml")
    command = 'echo "model of $(cat $GPUYARD_INPUT_DATA/train.bin)" > $GPUYARD_OUTPUT/model'
    project.job(command, "train.yaml", inputs={"data": f"run:{prepare}/data"})
    train = project.submit("train.yaml")
    command = (
        'echo "score of $(cat $GPUYARD_INPUT_TRAINED/model)"; { echo spoilt > $GPUYARD_INPUT_TRAINED/model; } 2>&-'
    )
    project.job(f"{command}; true", "evaluate.yaml", inputs={"trained": f"run:{train}"})
    evaluate = project.submit("evaluate.yaml")

    go.touch()
    assert project.until_logged(evaluate, "score") == "score of model of tokens\n"
    assert project.json("wait", evaluate)["attempts"] == 1
    assert (project.share / "runs" / train / "attempts/1/output/model").read_text() == "model of tokens\n"
