"""`towline join`, `towline unjoin` and `towline fleet preview`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from towline import Failure, connect, is_label_key, is_label_value, read_manifests
from towline.cli.options import Format, Kubeconfig, KubeContext, NamespaceOption, Output, hub, print_json
from towline.tasks.fleet import preview as previews
from towline.tasks.fleet.clusters import join as membership

Name = Annotated[str, typer.Argument(help="The name of the member's Cluster on the hub.")]
MemberContext = Annotated[str | None, typer.Option(help="The context in the member's kubeconfig.")]
Timeout = Annotated[float, typer.Option(min=0, help="Seconds to wait.")]


def join(
    name: Name,
    member_kubeconfig: Annotated[Path, typer.Option(help="An admin's kubeconfig for the member. It is not stored.")],
    member_context: MemberContext = None,
    label: Annotated[list[str] | None, typer.Option(help="A label for the Cluster, as key=value.")] = None,
    provider: Annotated[str | None, typer.Option(help="For placement by field.")] = None,
    region: Annotated[str | None, typer.Option(help="For placement by field, and for spreading.")] = None,
    zone: Annotated[list[str] | None, typer.Option(help="For placement by field. May be repeated.")] = None,
    wait: Annotated[bool, typer.Option(help="Wait until the member is ready.")] = False,
    timeout: Timeout = 60,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Register a member cluster, under a ServiceAccount that is made for the purpose."""
    labels = {}
    for text in label or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (equals and is_label_key(key) and is_label_value(value)):
            raise Failure(f"--label {text!r} is not a valid label; write it like tier=gold")
        labels[key] = value
    place = {key: value for key, value in {"provider": provider, "region": region, "zones": zone}.items() if value}
    client, name = hub(kubeconfig, context), name.strip()
    membership.join(client, connect(member_kubeconfig, member_context), name, labels, dict(place))
    if wait:
        membership.wait_until_ready(client, name, timeout)
    print(f"cluster {name} joined{' and is ready' if wait else ''}")


def unjoin(
    name: Name,
    member_kubeconfig: Annotated[Path | None, typer.Option(help="Also delete the account on the member.")] = None,
    member_context: MemberContext = None,
    timeout: Timeout = 120,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Remove a member cluster. Its copies are deleted, unless their policies preserve them."""
    client, name = hub(kubeconfig, context), name.strip()
    membership.unjoin(client, name, connect(member_kubeconfig, member_context) if member_kubeconfig else None, timeout)
    print(f"cluster {name} unjoined")
    if member_kubeconfig is None:
        print(f"Its account still exists on the member; to revoke it: towline unjoin {name} --member-kubeconfig FILE")


fleet = typer.Typer(name="fleet", help="Look into the fleet.", no_args_is_help=True, add_completion=False)


@fleet.command()
def preview(
    files: Annotated[list[Path], typer.Option("--filename", "-f", help="A file, a folder, or - for standard input.")],
    more: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...", help="Further files.")] = None,
    namespace: NamespaceOption = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Show what applying manifests to the hub would do, and write nothing. Exits with 1 if any of it would fail."""
    manifests = read_manifests([*files, *(more or ())])
    if not manifests:
        raise Failure("the files hold no objects")
    client = hub(kubeconfig, context)
    results = previews.preview(client, manifests, namespace or client.api.access().namespace)
    if output is Format.JSON:
        print_json([asdict(result) for result in results])
    else:
        print("\n\n".join("\n".join(_lines(result)) for result in results) or "no template is affected")
    if any(result.error or any(each.error for each in result.clusters) for result in results):
        raise typer.Exit(1)


def _lines(result: previews.TemplatePreview) -> Iterator[str]:
    yield result.template
    yield f"  policy: {result.policy or 'none'}, as {result.why}"
    yield from (f"  note: {note}" for note in result.notes)
    if result.error:
        yield f"  error: {result.error}"
    for each in result.clusters:
        share = "" if each.replicas is None else f" with {each.replicas} replicas"
        yield f"  {each.cluster}: {'in' if each.placed else 'out'}{share}, as it {each.why}"
        details = {"overrides": ", ".join(each.overrides), "error": each.error, "copy": each.action}
        yield from (f"    {title}: {text}" for title, text in details.items() if text)
        yield from (f"      {line}" for line in each.diff)
