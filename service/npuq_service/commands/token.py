"""The tokens in Redis itself, so that whoever holds NPUQ_REDIS_URL can make the first one."""

from npuq_pool.settings import load_settings
from npuq_pool.store import Store
from npuq_pool.store.tokens import Tokens


def open_tokens() -> Tokens:
    return Store(load_settings()).tokens
