"""`autotune export`."""

from argparse import ArgumentParser, Namespace

import registry
from registry.loading import find_operator, load_operators, operators_from
from registry.store import Store
from tensorc.runtime.threads import set_num_threads

from ..progress import step_counter
from .options import add_options, print_json, prints_to_stderr, target_of


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "ops", nargs="*", default=[], metavar="OP", help="default: those of --from, else all"
    )
    parser.add_argument("-o", "--output", default="build", metavar="DIR", help="default: build")
    parser.add_argument("--name", default="myops", help="the library's name (default: myops)")
    add_options(parser, "from", "db", "target", "json")
    parser.add_argument("--threads", type=int, metavar="N", help="prefer records of this count")
    parser.add_argument(
        "--tuned", action="store_true", help="only the variants that have a record in the database"
    )
    parser.add_argument(
        "--tvmop", action="store_true", help="add the symbols and the knob file of MXNet's tvmop"
    )


def run(args: Namespace) -> None:
    target = target_of(args)
    set_num_threads(args.threads)
    Store(args.db).workloads()  # rather an error than a library of defaults
    with prints_to_stderr():
        known = load_operators(args.sources)
        named = [find_operator(name, known) for name in args.ops]
        unnamed = operators_from(args.sources) or known
        operators = named or [op for op in unnamed if any(t.serves(target) for t in op.templates)]
        with step_counter("exporting") as count:
            exported = registry.export(
                operators, args.output, args.name, target, args.db, count, args.tvmop, args.tuned
            )
    if args.json:
        print_json([str(path) for path in exported.files])
    else:
        print(*exported.files, sep="\n")
