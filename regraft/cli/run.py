"""regraft run, demo and compile."""

import contextlib
import dataclasses
import json
import os
import shlex
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from regraft import storage
from regraft.cli.console import suppress_library_logs
from regraft.cli.flags import Config, cloud_from, explicit, flags_for, settings_from
from regraft.errors import RegraftError
from regraft.escaping import printable
from regraft.progress import duration
from regraft.settings.base import flag_of
from regraft.settings.cloud import Cloud
from regraft.settings.data import DATA_FORMS
from regraft.tasks.settings import Settings

if TYPE_CHECKING:
    from regraft.runners.run import Result


def _cloud_option(flag: str, text: str) -> Any:
    return typer.Option(flag, help=f"In a cloud: {text}", rich_help_panel=Cloud.HEADING)


@flags_for(Settings, Cloud)
def run(
    data: Annotated[str | None, typer.Argument(help=DATA_FORMS)] = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Folder for the results.")] = None,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the metrics and paths as JSON.")] = False,
    wait: Annotated[bool, _cloud_option("--wait", "follow the steps, and fetch the results.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what it needs; in a cloud, also the steps and roles.")
    ] = False,
    **flags: Any,
) -> None:
    """Train and evaluate a model: the whole pipeline.

    Training settings that are left out are chosen for the model and the device, and printed.
    """
    settings = settings_from(config, flags | {"data": data, "out": out})
    if not settings.data or not settings.out:
        raise typer.BadParameter("give DATA and --out, like: regraft run photos --out runs/photos")
    if dry_run:
        _show_plan(settings, as_json)
    else:
        _run(settings, as_json, "INPUT", wait)


def _show_plan(settings: Settings, as_json: bool) -> None:
    from regraft.checkpoints import locate
    from regraft.runners import kubeflow_defaults, preflight, submission
    from regraft.runners.roles import needed_by

    if settings.on not in preflight.PLATFORMS:
        _show_needs(settings, {}, [], as_json)
        return
    plan = submission.plan(settings)
    cloud = plan.settings.cloud
    roles = needed_by(plan.settings)
    model = plan.pipeline.parameters["model"]
    steps = [(name, machine.describe(), image) for name, (machine, image) in plan.pipeline.steps.items()]
    fields = {"steps": steps, "roles": roles, "results": plan.folder, "parameters": plan.pipeline.parameters}
    lines = [
        "Steps:",
        *(f"  {name:18}{machine:44}{image}" for name, machine, image in steps),
        "Roles needed:",
        *(f"  {member}: {role} on {resource}" for member, role, resource in roles),
        *(f"Would stage {len(files):,} files in {folder}" for folder, files in plan.uploads.items()),
    ]
    if locate.is_on_hub(model):
        lines.append(f"Would download {model}, and stage it")
    if settings.on == "kubeflow" and (store := kubeflow_defaults.describe_store(cloud)):
        lines.append(store)
    lines.append(f"Results would go to {plan.folder}")
    _show_needs(plan.settings, fields, lines, as_json)


def _show_needs(settings: Settings, fields: dict[str, Any], lines: list[str], as_json: bool) -> None:
    """Prints a plan, given as JSON's fields and as lines, with an estimate after it."""
    from regraft.runners import sizing

    with suppress_library_logs() if settings.model else contextlib.nullcontext():
        needs, why_not = sizing.estimate_unread(settings)
    if as_json:
        print(json.dumps(fields | {"needs": needs and needs.as_json()}), flush=True)
    else:
        estimate = needs.lines() if needs else [f"No estimate of its needs: {why_not}"]
        print(printable("\n".join([*lines, *estimate])), flush=True)
    if needs and needs.problems:
        raise RegraftError("\n".join(needs.problems))


def demo(
    out: Annotated[str, typer.Option(metavar="DIR", help="Folder for the results.")] = "runs/demo",
    on: Annotated[Literal["local", "docker"], typer.Option(help="Where the steps run.")] = "local",
    image: Annotated[str | None, typer.Option(help="With --on docker: the steps' image.")] = None,
) -> None:
    """Run the pipeline on built-in images of digits."""
    print("Preparing the digits and a small pretrained backbone", file=sys.stderr)
    from regraft.runners.demo import prepare_demo

    settings = prepare_demo(out).model_copy(update={"on": on, "cloud": Cloud(image=image)})
    _run(settings, False, _shell_path(Path(settings.data, "7", "0007.png")))


def _run(settings: Settings, as_json: bool, sample: str, wait: bool = True) -> None:
    from regraft.evaluation.verdict import Verdict
    from regraft.runners import preflight
    from regraft.runners import run as runner

    start = time.monotonic()
    try:
        result = runner.to_the_end(settings, wait=wait)
    except KeyboardInterrupt:
        in_cloud = "Stopped watching. If the run was submitted, it goes on: cancel it on its page."
        local = "Stopped. Run the same command again to go on from here."
        print(in_cloud if settings.on in preflight.PLATFORMS else local, file=sys.stderr)
        raise typer.Exit(130) from None
    if as_json:
        print(json.dumps(dataclasses.asdict(result), default=str))
    elif not result.metrics and not result.verdict:
        print(printable(f"Follow it at {result.log}\nThe model will be {result.model}"))
    else:
        _print_result(result, settings, sample, time.monotonic() - start)
    if settings.fail_on_refusal and result.verdict:
        sys.stdout.flush()
        Verdict(**result.verdict).raise_if_refused(with_reasons=as_json)


def _print_result(result: "Result", settings: Settings, sample: str, seconds: float) -> None:
    from regraft.evaluation.metrics import headline

    on_path = os.path.dirname(sys.argv[0]) in os.get_exec_path()
    program = "regraft" if on_path else _shell_path(Path(sys.argv[0]))
    print(f"\nFinished in {duration(seconds)}")
    if result.metrics:
        print(printable(headline(result.metrics, "Test")))
    if verdict := result.verdict:
        reasons = "".join(f"\n  {reason}" for reason in verdict["reasons"])
        print(printable(f"Verdict: {verdict['outcome']} (version {verdict['version']}){reasons}"))
    if verdict and result.refused_model:
        print(f"Version {verdict['version']} is not in use. It lies in {_shell_path(result.refused_model)}")
    if verdict and not verdict["current"]:
        print("Model:  none, as the registry has no current model")
    else:
        print(
            f"Model:  {_shell_path(result.model)}" + (f" (version {verdict['current']})" if verdict else "")
        )
    print(f"Report: {_shell_path(result.report)}\nLog:    {_shell_path(result.log)}")
    if result.to_label:
        print(f"Next:   fill in the labels in {_shell_path(result.to_label)}, and run the same command again")
    if not verdict:
        print(f"Try it: {program} predict {_shell_path(result.model)} {sample}")
    elif verdict["current"]:
        print(f"Try the current model: {program} predict {_shell_path(_registry_address(settings))} {sample}")


def _registry_address(settings: Settings) -> Path | str:
    from regraft.registry import addresses

    cloud = settings.cloud.model_copy(update={"bucket": None, "image": None, "encryption_key": None})
    address = addresses.qualified(str(settings.registry), cloud)
    return Path(address) if os.path.isabs(address) else address


def _shell_path(path: Path | str) -> str:
    """Returns a path that can be pasted into a shell."""
    if isinstance(path, Path):
        path = path.absolute()
        path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return printable(shlex.quote(str(path)))


@flags_for(Settings, Cloud)
def compile(
    out: Annotated[str | None, typer.Option(metavar="FILE", help="The pipeline's YAML file.")] = None,
    data: Annotated[str | None, typer.Argument(help=DATA_FORMS)] = None,
    config: Config = None,
    components: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write each component as DIR/NAME.yaml. Needs --image.")
    ] = None,
    **flags: Any,
) -> None:
    """Write the pipeline, or each of its components, as KFP YAML.

    The pipeline has the settings of regraft run as its defaults. Here --out is the YAML file. The folder for
    the results is out: in the settings file.
    """
    from regraft.runners.compile import compile_pipeline
    from regraft.runners.component_files import write_components

    if out is None and components is None:
        raise typer.BadParameter("give --out FILE for the pipeline, or --components DIR for its components")
    ignored = ["DATA"] * (data is not None) + [flag_of(name) for name in explicit(flags) if name != "image"]
    if out is None and ignored:
        raise typer.BadParameter(
            f"--components has no use for {', '.join(ignored)}: a component takes its inputs from your "
            "pipeline. Leave that out, or add --out FILE for Regraft's own pipeline"
        )
    image = "" if components is None else (cloud_from(config, {"image": flags["image"]}).image or "").strip()
    if components is not None and not image:
        raise typer.BadParameter("--components needs --image: the image of Regraft that they run in")
    if out is not None:
        compile_pipeline(settings_from(config, flags | {"data": data}), storage.resolve(out))
        print(printable(f"Wrote {out}"))
    if components is not None:
        paths = write_components(storage.resolve(components), image)
        print(printable(f"Wrote {len(paths)} components in {components}"))
