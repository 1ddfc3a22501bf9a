from support.gpu_fixtures import *  # noqa: F403
