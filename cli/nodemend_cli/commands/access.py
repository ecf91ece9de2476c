"""`certs`, `token` and `enrol`."""

import time
from collections.abc import Sequence
from pathlib import Path

import click

from nodemend import certificates, limits, tls
from nodemend.certificates import Authority
from nodemend.config import AgentConfig
from nodemend.errors import NodemendError
from nodemend.text import printable, word
from nodemend.v1.access_pb2 import ROLE_AGGREGATOR, ROLE_UNSPECIFIED, ListCertificatesResponse, Role
from nodemend.values import Seconds
from nodemend_cli import options, orders
from nodemend_cli.output import emit

_DURATION = options.Parsed(Seconds, "DURATION")
_ca_dir = click.option("--dir", "ca_dir", required=True, type=options.PATH, metavar="DIR", help="The CA's directory.")


@click.group()
def certs() -> None:
    """Make, list and revoke certificates."""


@certs.command()
@_ca_dir
@click.option("--for", "lifetime", type=_DURATION, default="3650d", show_default=True, help="How long it lasts.")
def init(ca_dir: Path, lifetime: Seconds) -> None:
    """Make a CA. Whoever has its ca.key can give themselves any role."""
    authority = Authority.create(ca_dir, lifetime.delta)
    click.echo(f"Made a CA in {ca_dir}, good until {authority.facts.expire_time.ToJsonString()}.")


@certs.command()
@_ca_dir
@click.option("--role", required=True, type=click.Choice(["aggregator", "node", "viewer", "operator"], False))
@click.option("--out", required=True, type=options.PATH, metavar="DIR", help="The TLS directory to write.")
@click.option("--for", "lifetime", type=_DURATION, default="365d", show_default=True, help="How long it lasts.")
@click.option("--host", "hosts", multiple=True, help="Another name or IP address of an aggregator; may be repeated.")
@click.argument("name")
def issue(ca_dir: Path, role: str, out: Path, lifetime: Seconds, hosts: Sequence[str], name: str) -> None:
    """Make a key and a certificate for NAME: a node, a person, or the host name of an aggregator."""
    if role == "node":
        limits.require_node_name(name)
    elif not certificates.NAME.fullmatch(name):
        raise NodemendError(f"{printable(name)!r} is not a name: use up to 253 letters, digits and ._@+-")
    if hosts and role != "aggregator":
        raise NodemendError("only an aggregator's certificate has --host")
    authority = Authority(ca_dir)
    hosts = [name, *hosts, "localhost", "127.0.0.1", "::1"] if role == "aggregator" else []
    facts = certificates.issue(authority, Role.Value(f"ROLE_{role.upper()}"), name, lifetime.delta, out, hosts)
    tls.write(ca_dir / "issued" / f"{role}-{name[:100]}-{facts.serial}.crt", tls.read_pem(out / tls.CHAIN))
    click.echo(f"Wrote {out} for the {role} {name}: serial {facts.serial}, until {facts.expire_time.ToJsonString()}.")


@certs.command("list")
@options.aggregator
@options.output
def list_certificates(address: str, output: str) -> None:
    """List the certificates that nodes use, and those that the aggregator has issued or revoked."""
    from nodemend_cli import tables

    with orders.client(address) as client:
        listed = sorted(client.certificates(), key=lambda each: (each.role, each.name, each.expire_time.seconds))
    if output == "table":
        tables.show(tables.certificates(listed, time.time()) if listed else "No certificates.")
    else:
        emit(ListCertificatesResponse(certificates=listed), output, only="certificates")


@certs.command()
@click.option("--cert", "files", multiple=True, type=options.PATH, metavar="FILE", help="The certificate in this file.")
@click.option("--serial", "serials", multiple=True, type=printable, metavar="HEX", help="A certificate or a token.")
@click.option("--node", "nodes", multiple=True, type=printable, metavar="NAME", help="All that this node has.")
@orders.yes
@orders.options
def revoke(files: list[Path], serials: list[str], nodes: list[str], yes: bool, reason: str, address: str) -> None:
    """Refuse certificates or join tokens for good, and end their streams."""
    for file in files:
        facts = certificates.describe(certificates.load(file)[0])
        if facts.role in (ROLE_UNSPECIFIED, ROLE_AGGREGATOR):
            raise NodemendError(f"{file} is not a caller's certificate; only a new CA puts an aggregator's out of use")
        serials = [*serials, facts.serial]
    if not (serials or nodes):
        raise click.UsageError("give --cert, --serial or --node")
    orders.confirm(f"Revoke {', '.join([*nodes, *serials])} for good?", yes)
    with orders.client(address) as client:
        revoked = client.revoke(serials=serials, nodes=nodes, reason=reason)
    for each in revoked:
        whose = f"of the {word(each, 'role')} {each.name}" if each.role else "which the aggregator has no record of"
        click.echo(f"Revoked {each.serial}, {whose}.")


@click.group()
def token() -> None:
    """Make join tokens, with which nodes enrol."""


@token.command()
@click.option("--for", "lifetime", type=_DURATION, default="1h", show_default=True, help="At most 7d.")
@click.option("--uses", type=click.IntRange(1, limits.NODES), default=1, show_default=True, help="How many nodes.")
@click.option(
    "--names", multiple=True, type=printable, metavar="PATTERN", help="Only these [those that the scheduler knows]."
)
@orders.options
def create(lifetime: Seconds, uses: int, names: list[str], reason: str, address: str) -> None:
    """Print a new join token. It is a secret."""
    with orders.client(address) as client:
        made = client.create_join_token(lifetime=lifetime.delta, uses=uses, names=names, reason=reason)
    click.echo(made.token)
    terms = made.certificate
    click.echo(f"{terms.name}: serial {terms.serial}, until {terms.expire_time.ToJsonString()}.", err=True)


@click.command()
@options.config
@options.reports_to
@options.node
@options.tls_dir
@click.option("--join-token-file", type=options.PATH, metavar="FILE", help="What `nodemend token create` printed.")
def enrol(config_file: Path | None, **flags: object) -> None:
    """Buy this node's certificate with a join token, unless it has one. Give it the agent's configuration."""
    from nodemend_agent import enrolment, identity

    config = options.configure(AgentConfig, config_file, **flags)
    node, folder = identity.name(config), config.tls_dir
    if folder is None:
        if config.join_token_file:
            raise NodemendError("give tls_dir or --tls-dir, for the certificate")
        click.echo("There is no tls_dir, and so nothing to do.")
    elif facts := enrolment.present(folder, node):
        click.echo(f"{node} is enrolled already, until {facts.expire_time.ToJsonString()}.")
    elif config.join_token_file is None:
        raise NodemendError(f"{folder} has no valid certificate for {node}; give join_token_file or --join-token-file")
    else:
        facts = enrolment.enrol(folder, node, tls.read_pem(config.join_token_file).decode(), config.aggregator)
        click.echo(f"Enrolled {node}, until {facts.expire_time.ToJsonString()}.")
