"""Outputs that lie on inputs, in shapes that take tails, splits and several launches."""

import launch

from operations import nodes
from operations.case import Style
from operations.harness import Experiment, on_devices


def run_in_place(device, engine, job, sources):
    """`sources` maps the uid of an output to that of the input that it overwrites."""

    class InPlace(launch.Launch):
        def _place(self, buffers):
            places = super()._place(buffers)
            return places | {output: places[source] for output, source in sources.items()}

    with InPlace(launch.handle_on(device), engine, job) as run:
        for source in sources.values():
            run.write(source, job.buffers[source].memory)
        run.execute()
        return run.read_all()


def check_in_place(engine, case, **sources):
    experiment = Experiment(case)
    uids = {tensor.name: uid for uid, tensor in case.graph.get_tensors_by_uid().items()}
    pairs = {uids[output]: uids[source] for output, source in sources.items()}
    memories = engine.call(run_in_place, experiment.job, pairs)
    for uid in experiment.outputs:
        experiment.check_output(uid, experiment.stored[uid].read(memories[uid]))


BATCH_NORMS = {
    "split": (Style("BFLOAT16", layout="channels_last"), [9, 72, 700]),
    "spare-threads": (Style(), [4, 3, 40]),
    "odd-planes": (Style("HALF"), [37, 8, 7, 7]),
    "split-planes": (Style(), [9, 3, 8192]),
    "double": (Style("DOUBLE", layout="channels_last"), [5, 7, 3]),
}


@on_devices("drawn", BATCH_NORMS, gpu=len(BATCH_NORMS), simulated=1, full=4)
def test_running_statistics(engine, drawn):
    sources = {"next_mean": "prev_running_mean", "next_variance": "prev_running_variance"}
    check_in_place(engine, nodes.batchnorm(*drawn), **sources)


STYLES = {name: Style(name) for name in ("FLOAT", "BFLOAT16", "FP6_E3M2")}


@on_devices("style", STYLES, gpu=3, simulated=1, full=2)
def test_a_pointwise_node(engine, style):
    for dims in [3], [64], [77], [5, 1030], [40001]:
        check_in_place(engine, nodes.pointwise(style, "SUB", dims, dims[-1:]), out="a")
