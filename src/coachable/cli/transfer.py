"""`coachable transfer`."""

import functools
from pathlib import Path
from typing import Annotated

import typer

from coachable.cli import options
from coachable.errors import CoachableError
lazy from coachable.cli.console import notes, print_table, results
lazy from coachable.knowledge.generated_files import has_user_edits, write_generated_file
lazy from coachable.knowledge.mapping.file import MappingFile
lazy from coachable.knowledge.mapping.proposal import Proposal
lazy from coachable.knowledge.reading import ConstrainedKnowledge, read_knowledge
lazy from coachable.knowledge.relational.macro.file import Macro
lazy from coachable.runs.transfer.api import is_external_source
lazy from coachable.runs.transfer.external import distill_source
lazy from coachable.runs.transfer.selection import transfer_agent
lazy from coachable.runs.transfer.target import AUTOMATIC_MAPPING, MappedTarget


def transfer(
    run: Annotated[
        Path,
        typer.Argument(metavar="SOURCE", help="A run directory, an .advice file or a CSV log."),
    ],
    to: Annotated[str, typer.Option(metavar="TASK", help="The task that the knowledge is for.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The knowledge file to write.")],
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="network, model, value, skill, macro or mln; else it measures them.",
        ),
    ] = None,
    advice: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Your own rules, to join those of --method skill."),
    ] = None,
    mapping: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Pairs the source's names with TASK's; auto searches for them."
        ),
    ] = None,
    check_mapping: Annotated[
        bool, typer.Option("--check-mapping", help="Name the lines that random play contradicts.")
    ] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="An option of the method, as in delta=1."),
    ] = None,
    task: options.RunTask = None,
    functions: options.Functions = None,
    seed: options.Seed = 0,
    schema: options.SchemaFile = None,
    task_options: options.TaskOptions = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Turn a run, rules, or a log of states and actions into a knowledge file for `train --from`.

    Without --mapping it proposes one, and writes it beside FILE for you to edit.
    --schema and --option are those of the task after --to.
    """
    _validate_output_path(out, run, Path(mapping) if mapping else None, overwrite=overwrite)
    method_options = options.parse_key_values(settings)
    if advice:
        if (method or "").lower() != "skill":
            raise CoachableError("--advice goes with --method skill; otherwise give it to train")
        method_options["advice"] = advice
    target_task = options.load_task(to, schema, task_options, seed)
    proposal_path = out.with_suffix(".mapping.toml")
    accept_proposal = functools.partial(_write_proposed_mapping, proposal_path)
    if mapping in (None, AUTOMATIC_MAPPING) and has_user_edits(proposal_path):
        results.print(
            f"Using your mapping in {proposal_path}. Remove it to have a new one proposed."
        )
        mapping, check_mapping = str(proposal_path), check_mapping or mapping is not None
    target = MappedTarget(target_task, mapping, seed, accept_proposal, check_mapping)
    if is_external_source(run):
        if functions:
            raise CoachableError("--function goes with a run, not with rules or a log")
        rules = distill_source(
            run, task and options.load_task(task), target, method, method_options
        )
        write_generated_file(out, rules.text)
        for note in rules.notes:
            notes.print(note)
        results.print(f"{rules}\nSaved in {out}")
        return
    report = transfer_agent(options.load_run(run, task, functions), target, method, method_options)
    write_generated_file(out, report.knowledge.text)
    for line in report.format_unmatched():
        results.print(line)
    if rates := [(f"{rate:.1%}", text) for text, rate in report.firing_rates]:
        results.print(
            f"In {len(report.target.states):,} states of random play on {target_task.label}:"
        )
        print_table(("fires", "rule"), rates)
    for line in report.format_trials():
        results.print(line)
    for warning in report.warnings:
        notes.print(f"warning: {warning}")
    if report.method == "macro":
        draw(out, out.with_suffix(".diagram.png"), overwrite)
    results.print(f"{report.format_method()} Saved in {out}")


def draw(
    file: Annotated[Path, typer.Argument(metavar="MACRO", help="A macro, written or learned.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .png, .svg or .pdf to write.")],
    overwrite: options.Overwrite = False,
) -> None:
    """Draw a macro's nodes and arcs."""
    macro = read_knowledge(file)
    macro = macro.inner if isinstance(macro, ConstrainedKnowledge) else macro
    if not isinstance(macro, Macro):
        raise CoachableError(
            f"{file} is not a macro, which begins '%% coachable macro knowledge, format 1'"
        )
    macro.draw(out, overwrite=overwrite)
    results.print(f"The diagram is in {out}")


def _validate_output_path(
    out: Path, source: Path, mapping: Path | None, *, overwrite: bool
) -> None:
    if out.is_dir():
        raise CoachableError(f"{out} is a directory, and --out must name a file")
    for role, path in (("mapping", mapping), ("source", source)):
        if path is not None and out.resolve() == path.resolve():
            raise CoachableError(f"{out} is the {role}; give --out another name")
    if has_user_edits(out) and not overwrite:
        raise CoachableError(
            f"{out} was not written by `transfer`, or was edited; replace it with --overwrite"
        )


def _write_proposed_mapping(path: Path, proposal: Proposal) -> MappingFile:
    text, problem = proposal
    write_generated_file(path, text)
    if problem:
        raise CoachableError(
            f"a mapping is needed: {problem}. "
            f"Fill in the template {path} and run this again, or add --mapping auto"
        )
    results.print(
        f"Using the mapping proposed in {path}. To change it, edit it and run this again."
    )
    return MappingFile.load(path)
