"""`autotune worker`."""

from argparse import ArgumentParser, Namespace

from tensorc import ArgumentError
from tensorc.gpu_kinds import GPU_KINDS

from ..remote.addresses import Access
from ..remote.extra import require_extra
from .connection import add_connection_options


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("address", metavar="ADDRESS", help="the tracker's HOST:PORT")
    parser.add_argument("--key", required=True, help="the name that tuners ask for")
    parser.add_argument("--target", choices=("cpu", *GPU_KINDS), default="cpu", help="default: cpu")
    parser.add_argument("--device", type=int, metavar="N", help="one GPU (default: each)")
    parser.add_argument(
        "--host", help="where the tracker reaches this worker (default: the interface facing it)"
    )
    parser.add_argument(
        "--port", type=int, default=0, help="the first device's port; others follow (default: any)"
    )
    add_connection_options(parser)


def run(args: Namespace) -> None:
    if args.device is not None and args.target == "cpu":
        raise ArgumentError("--device picks a GPU, so it needs --target cuda or another GPU")
    require_extra("distributed")
    from ..remote.device import find_devices
    from ..remote.servers import serve_workers
    from ..remote.station import Station

    def make_stations() -> list[Station]:
        return [Station(device) for device in find_devices(args.target, args.device)]

    def announce(name: str, station: Station) -> None:
        print(f"worker {name} offers {station.device.name} under key {args.key}", flush=True)

    access = Access.of(args.certs, args.insecure)
    serve_workers(args.address, args.key, make_stations, access, announce, args.host, args.port)
