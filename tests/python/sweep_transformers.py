"""Compares attn_implementation="fastattn" with "eager" on a tiny model of every transformers type.

    python tests/python/sweep_transformers.py [--results FILE] [TYPE ...]

The types run in a child process, with limits on its memory and time. The exit status is 1 if
a type gives another result than eager's, or an exception that is not a fastattn.Error.
"""

import argparse
import collections
import contextlib
import copy
import inspect
import json
import multiprocessing
import os
import resource
import sys
import time
import traceback
import warnings
from collections.abc import Mapping
from pathlib import Path

if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "1"  # some default configurations would download another

import torch
import transformers
from torch.nn.functional import pad

import fastattn
import fastattn.transformers
import tiny_models
from tiny_models import BATCH, TOKENS

# From the worst. A type's verdict is the worst of its cases'.
VERDICTS = {
    "different": "FAILED: another result than eager's",
    "crashed": "FAILED: an exception that is not a fastattn.Error",
    "refused": "a fastattn.Error",
    "sdpa": "the result of transformers' sdpa, which its eager attention contradicts",
    "same": "eager's result, through the kernels",
    "own": "eager's result, with no call of the kernels",
    "untested": "not compared, since no tiny model runs with eager attention",
}
MEMORY_BYTES, CPU_SECONDS, WALL_SECONDS = 5 << 30, 60, 600
MOST_INPUTS = 2_000_000
DIED = "the process died, or ran out of time"
TOLERANCE = 1e-3  # of a tensor's largest magnitude


class Untestable(Exception):
    """Says why a model does not run even with eager attention."""


def tensors(x, name="output"):
    """Each tensor in a model's output, with its name. Caches are left out."""
    if isinstance(x, torch.Tensor):
        yield name, x
    elif isinstance(x, Mapping | list | tuple):
        for key, member in x.items() if isinstance(x, Mapping) else enumerate(x):
            yield from tensors(member, f"{name}.{key}")


def real_tokens(x, real):
    """Leaves out what padding itself gets. A model may add a token of its own at either end."""
    if real is None or x.ndim < 2 or len(x) != len(real) or x.shape[1] not in (TOKENS, TOKENS + 1):
        return x
    added = x.shape[1] - TOKENS
    return x[(pad(real, (added, 0), value=1) & pad(real, (0, added), value=1)).bool()]


def forward(batch):
    return lambda model: {
        name: real_tokens(x, batch.get("attention_mask"))
        for name, x in tensors(model(**batch))
        if "attentions" not in name  # which BridgeTower returns unasked, so none can refuse
    }


def probabilities(batch):
    def run(model):
        asked = dict(tensors(model(**batch, output_attentions=True)))
        unasked = dict(tensors(model(**batch)))
        return {name: x for name, x in asked.items() if name not in unasked}

    return run


def generate(batch, cache):
    batch = {name: x for name, x in batch.items() if not name.startswith("decoder")}
    options = {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    options.update(max_new_tokens=3, do_sample=False, cache_implementation=cache)
    return lambda model: dict(tensors(model.generate(**batch, **options).logits))


def cases(model, batch):
    found = {"plain": forward(batch), "probabilities": probabilities(batch)}
    accepted = inspect.signature(model.forward).parameters
    if "input_ids" in batch and "attention_mask" in accepted:
        found["no padding"] = forward({**batch, "attention_mask": torch.ones(BATCH, TOKENS).long()})
        right = torch.arange(TOKENS) < torch.tensor([[TOKENS], [TOKENS - 5]])
        found["right padding"] = forward({**batch, "attention_mask": right.long()})
        # Some encoders pool at the first token, so its window must reach a real one.
        left = torch.arange(TOKENS) >= torch.tensor([[0], [2]])
        batch = {**batch, "attention_mask": left.long()}
        found["left padding"] = forward(batch)
    if model.can_generate() and "past_key_values" in accepted:
        found.update({f"{cache} cache": generate(batch, cache) for cache in ("dynamic", "static")})
    return found


def outputs(case, model):
    torch.manual_seed(2)
    with torch.no_grad():
        return case(model)


def reference(case, eager):
    expected = outputs(case, eager)
    if all(x.isnan().any() for x in expected.values()):
        raise ValueError("eager attention gives only NaN")
    return expected


def differences(actual, expected):
    """For each output that differs, how."""
    found = dict.fromkeys(actual.keys() ^ expected.keys(), "is extra or missing")
    for name in (name for name in expected if name in actual):
        x, y = expected[name].double(), actual[name].double()
        if y.shape != x.shape:
            found[name] = f"has shape {list(y.shape)}, not {list(x.shape)}"
            continue
        scale = float(x.abs().where(x.abs() < 1e30, 0).max()) if x.numel() else 0  # masks aside
        if not torch.allclose(y, x, rtol=TOLERANCE, atol=TOLERANCE * scale, equal_nan=True):
            found[name] = f"is off by {float((x - y).nan_to_num().abs().max()):.2g} of {scale:.2g}"
    return found


def unstable(case, eager, expected):
    """The outputs that rounding alone changes, as it does where a model picks among near ties."""
    nudged = copy.deepcopy(eager)
    for x in nudged.parameters():
        if x.is_floating_point():
            x.data *= 1 + 1e-6 * torch.randn_like(x)
    return differences(outputs(case, nudged), expected).keys()


def matches_sdpa(case, eager, actual):
    """Whether the fault is eager attention's, which for one adds a boolean mask to its scores."""
    other = copy.deepcopy(eager)
    try:
        other.set_attn_implementation("sdpa")
        return not differences(actual, outputs(case, other))
    except Exception:
        return False


def describe(error):
    if isinstance(error, Untestable):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    text = " ".join(str(error).split())[:300]
    return f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {text}"


def failure(error):
    return "refused" if isinstance(error, fastattn.Error) else "crashed", describe(error)


def compare(ours, eager, batch):
    """A verdict and a detail for each case that eager attention can run."""
    for name, case in cases(eager, batch).items():
        try:
            expected = reference(case, eager)
        except Exception:
            continue
        try:
            with fastattn.record_kernels() as kernels:
                actual = outputs(case, ours)
        except Exception as error:
            verdict, detail = failure(error)
            if (name, verdict) != ("probabilities", "refused"):  # the kernels never store them
                yield name, verdict, detail
        else:
            found = differences(actual, expected)
            for output in unstable(case, eager, expected) if found else ():
                found.pop(output, None)
            if found:
                verdict = "sdpa" if matches_sdpa(case, eager, actual) else "different"
                yield name, verdict, " ".join(next(iter(found.items())))
            else:
                yield name, "same" if kernels else "own", None


def working_inputs(eager):
    errors = []
    for batch in tiny_models.inputs(eager):
        try:
            if max(x.numel() for _, x in tensors(batch)) > MOST_INPUTS:
                raise MemoryError("its inputs are too large")
            reference(forward(batch), eager)
        except Exception as error:
            errors.append(describe(error))
        else:
            return batch
    raise Untestable(errors[0] if errors else "its inputs are not known")


def eager_model(model_type):
    """The smallest model that runs, and its inputs. Failing that, one that can be built."""
    kind = tiny_models.model_class(model_type)
    built, errors = None, []
    for configure in tiny_models.configurations(model_type):
        try:
            config = configure()
            eager = tiny_models.build(kind, config, "eager")
            built = built or (eager, config)
            return eager, config, working_inputs(eager)
        except Exception as error:
            errors.append(describe(error))
            if built and (isinstance(error, MemoryError) or len(errors) >= 6):
                break
    why = Untestable(" | ".join(dict.fromkeys(errors)))
    if built is None:
        raise why
    return *built, why


def compare_all(ours, eager, batch):
    """Compares the model, and then those within it that have not run, such as a vision tower."""
    parts = {n: x for n, x in eager.named_modules() if isinstance(x, transformers.PreTrainedModel)}
    reached = {""}
    for name, part in parts.items():
        part.register_forward_hook(lambda *_, name=name: reached.add(name))
    if isinstance(batch, Untestable):
        yield "eager", "untested", str(batch)
    else:
        yield from compare(ours, eager, batch)
    for name, part in parts.items():
        if name not in reached:
            with contextlib.suppress(Untestable):
                for case, *outcome in compare(ours.get_submodule(name), part, working_inputs(part)):
                    yield f"{name}, {case}", *outcome


def check(model_type, report=lambda outcomes: None):
    """(case, verdict, detail) for each of a type's cases. `report` hears when eager's has run."""
    try:
        eager, config, batch = eager_model(model_type)
    except Exception as error:
        return [("eager", "untested", describe(error))]
    report([("process", "crashed", DIED)])
    try:
        ours = tiny_models.build(type(eager), config, "fastattn", eager)
    except Exception as error:
        return [("construction", *failure(error))]
    return list(compare_all(ours, eager, batch))


def work(model_types, pipe):
    """Sends (finished, outcomes): the unfinished ones stand if the process then dies."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for model_type in model_types:
        deadline = int(time.process_time()) + CPU_SECONDS
        resource.setrlimit(resource.RLIMIT_CPU, (deadline, resource.RLIM_INFINITY))
        pipe.send((True, check(model_type, lambda outcomes: pipe.send((False, outcomes)))))


def check_all(model_types):
    """Each type with its outcomes. When one ends the child process, another takes the rest."""
    context = multiprocessing.get_context("fork")  # importing transformers takes seconds
    waiting = list(model_types)
    while waiting:
        ours, theirs = context.Pipe(duplex=False)
        process = context.Process(target=work, args=(waiting, theirs), daemon=True)
        process.start()
        theirs.close()
        unfinished = None
        with contextlib.suppress(EOFError):
            while waiting and ours.poll(WALL_SECONDS):
                finished, outcomes = ours.recv()
                unfinished = None if finished else outcomes
                if finished:
                    yield waiting.pop(0), outcomes
        process.kill()
        process.join()
        if waiting:
            yield waiting.pop(0), unfinished or [("eager", "untested", DIED)]


def worst(outcomes):
    return min(outcomes, key=lambda outcome: list(VERDICTS).index(outcome[1]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("types", nargs="*", help="model types; by default all")
    parser.add_argument(
        "--results",
        type=Path,
        help="a file of JSON lines to add to. Types that it has run again only if they are named",
    )
    args = parser.parse_args()
    known = tiny_models.model_types()
    if unknown := sorted(set(args.types) - set(known)):
        parser.error(f"transformers has no model of type {', '.join(unknown)}")
    results = {}
    if args.results and args.results.exists():
        results = dict(map(json.loads, args.results.read_text().splitlines()))
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_num_threads(1)
    fastattn.transformers.register()
    for model_type, outcomes in check_all(args.types or [x for x in known if x not in results]):
        results[model_type] = outcomes
        if args.results:
            with args.results.open("a") as file:
                print(json.dumps([model_type, outcomes]), file=file)
        case, verdict, detail = worst(outcomes)
        print(f"{model_type:32} {verdict:9}", f"{case}: {detail}" if detail else "", flush=True)
    tally = collections.defaultdict(list)
    for model_type, outcomes in results.items():
        tally[worst(outcomes)[1]].append(model_type)
    print(f"\n{len(results)} types of transformers {transformers.__version__}")
    for verdict, meaning in VERDICTS.items():
        names = tally[verdict] if verdict in ("different", "crashed", "refused", "sdpa") else []
        print(f"{len(tally[verdict]):5} {meaning}", *names)
    partly = [x for x in results.values() if len(x) > 1 and x[0][1] == "untested"]
    print(f"Of those compared, {len(partly)} ran only in parts.")
    return 1 if tally["different"] or tally["crashed"] else 0


if __name__ == "__main__":
    sys.exit(main())
