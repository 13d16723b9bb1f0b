import pytest

from npuq_pool.errors import Missing, Rejected


def test_a_token_works_until_it_is_revoked(store):
    admin, user = store.tokens.create("ann", "admin"), store.tokens.create("张三")
    assert [(token.name, token.role) for token in store.tokens.list()] == [("ann", "admin"), ("张三", "user")]
    assert store.tokens.authenticate(admin).role == "admin"
    store.tokens.revoke("ann")
    assert store.tokens.authenticate(admin) is None
    assert store.tokens.authenticate(user).name == "张三"
    with pytest.raises(Missing):
        store.tokens.revoke("ann")


def test_nothing_that_is_stored_opens_the_pool(store, redis_server):
    secret = store.tokens.create("ann")
    [(digest, record)] = redis_server.client.hgetall("npuq:tokens").items()
    assert secret.removeprefix("npuq_").encode() not in digest + record
    assert store.tokens.authenticate(digest.decode()) is None


def test_one_of_a_users_tokens_is_rotated_out_by_its_id(store):
    old, new = store.tokens.create("ann"), store.tokens.create("ann")
    assert store.tokens.authenticate(new).name == "ann"
    assert [token.last_used is None for token in store.tokens.list()] == [True, False]
    store.tokens.revoke(store.tokens.find(old).id)
    assert (store.tokens.authenticate(old), store.tokens.authenticate(new).name) == (None, "ann")


@pytest.mark.parametrize("name", ["", "a/b", "a b", "-a", "a\n", "a" * 64])
def test_a_bad_name_is_refused(store, name):
    with pytest.raises(Rejected):
        store.tokens.create(name)
