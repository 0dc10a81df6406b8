"""Compiles training steps for an H100 on a machine with no GPU, and counts their kernels and memory traffic.

Nothing is run, so these are counts and not timings. Bytes are the sizes of each kernel's operands and results: cache
hits, and what cuDNN reads twice, are not seen. `make h100-counts` installs XLA's GPU compiler and runs this file.
"""

import json
import math
import os
import re
import runpy
from typing import Annotated

os.environ.update(KERAS_BACKEND="jax", JAX_PLATFORMS="cpu", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")

import jax
import keras_tuner
import numpy as np
import typer
from jax.experimental import topologies
from tabulate import tabulate

from harness.core.files import BENCHMARKS
from harness.runner.gpu_check import NETWORKS
from harness.tasks import get_task, main_track
from harness.training.keras.fast import tuning
from harness.training.keras.fast.batches import Batch
from harness.training.keras.fast.program import Program, keep_rates, state_of
from harness.training.keras.fast.trainer import FastTrainer, build_model

# An H100 SXM, in the text form of XLA's GpuTargetConfigProto.
LIMITS = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3_352_320_000_000,
}
TARGET = f"""
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" dnn_version_info {{ major: 9 minor: 10 }}
gpu_device_info {{
  cuda_compute_capability {{ major: 9 feature_extension: ACCELERATED_FEATURES }}
  {" ".join(f"{name}: {value}" for name, value in LIMITS.items())}
}}"""
INSTRUCTION = re.compile(r"^ +(?:ROOT )?(%\S+) = (.+?) ([a-z-]+)\((.*?)\)(?:,|$)", re.MULTILINE)
ARRAY = re.compile(r"\b(pred|[a-z]+(\d+))\[([\d,]*)\]")
CASES = ("rnc1:128", "rnc2:128", "ribeiro:16", "ribeiro:128", "rajpurkar:128")
# The kernels are chosen before their code is optimised.
UNOPTIMISED = {"xla_backend_optimization_level": 0, "xla_gpu_disable_gpuasm_optimizations": True}
KERNELS = ("fusion", "custom-call", "copy")


def traffic(computation):
    """The count of kernels in an HLO computation, and the bytes that they read and write."""
    size, kernels, moved = {}, 0, 0
    for name, result, operation, operands in INSTRUCTION.findall(computation):
        arrays = ARRAY.findall(result)
        if operation == "custom-call":
            arrays = [array for array in arrays if array[0] not in ("u8", "s8")]  # A library's scratch space.
        size[name] = sum(
            int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", dims))) for _, bits, dims in arrays
        )
        if operation in KERNELS:
            kernels += 1
            moved += size[name] + sum(size[operand] for operand in re.findall(r"%[\w.-]+", operands))
    return np.array([kernels, moved])


def counts(compiled, steps, batch_shape):
    """For one step. What a call does outside its loop is shared among the loop's steps."""
    computations = re.split(r"\n\n(?=\S)", compiled.as_text())
    [entry] = [text for text in computations if text.startswith("ENTRY")]
    if steps == 1:
        return traffic(entry)
    [name] = re.findall(r" while\(.*body=(%[\w.-]+)", entry)
    [body] = [text for text in computations if text.startswith(f"{name} ")]
    # The kernel that takes a step's batch out of the call's batches reads that one alone.
    batch = ",".join(map(str, batch_shape))
    gathering = [1 / steps, 2 * 4 * math.prod(batch_shape)]
    return traffic(body.replace(f"[{steps},{batch}]", f"[{batch}]")) + traffic(entry) / steps + gathering


def built(name, size):
    network = NETWORKS[name]
    task, classes = get_task(network.task), main_track(network.task).classes
    info, hp = task.info(classes, task.default_axes()), keras_tuner.HyperParameters()
    hp.values = dict(network.point)
    FastTrainer.reset(0)
    model = runpy.run_path(BENCHMARKS / "entries" / name / "model.py")["build"](hp, info)
    model.compile("rmsprop", "binary_crossentropy")
    inputs, labels = np.zeros((size, *info.input_shape), "f4"), np.zeros((size, len(classes)), "f4")
    if network.task == "lung":
        inputs[:, 24:40, 24:40] = 1  # About the mean extent of a nodule.
    build_model(model, inputs, labels)
    return model, inputs, labels


def main(
    cases: Annotated[list[str] | None, typer.Argument(help="Such as rnc1:128:plain,direct,rewritten.")] = None,
    as_json: Annotated[bool, typer.Option("--json")] = False,
):
    cases = cases or [f"{case}:plain,direct,rewritten" for case in CASES]
    jax.devices()  # It finds the plugin.
    [device] = topologies.get_topology_desc("h100", "cuda", target_config=TARGET, topology="1x1x1").devices
    tuning.on_cpu = lambda: False

    def on_the_h100(arrays):
        sharding = jax.sharding.SingleDeviceSharding(device)
        return jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding), arrays)

    rows = []
    for name, size, forms in (case.split(":") for case in cases):
        model, inputs, labels = built(name, int(size))
        for form in forms.split(","):
            if form == "plain":
                step, steps = jax.jit(model.train_step, donate_argnums=0), 1
                lowered = step.lower(*on_the_h100((state_of(model), (inputs, labels))))
            else:
                program = Program(model, True, "float32", steps := tuning.steps_a_call(inputs.shape))
                program.convolutions, batch = form, Batch.of(inputs, labels, program.blocks)
                *arrays, constants = program._train_arguments([(batch,)], [keep_rates(model)])
                lowered = program._train.lower(*on_the_h100((state_of(model), *arrays)), constants)
            kernels, moved = counts(lowered.compile(UNOPTIMISED), steps, inputs.shape)
            row = {"network": name, "batch": int(size), "form": form}
            rows.append(row | {"kernels a step": round(kernels), "MB a sample": round(moved / 1e6 / int(size), 2)})
    print(json.dumps(rows) if as_json else tabulate(rows, "keys", "github"))


if __name__ == "__main__":
    typer.run(main)
