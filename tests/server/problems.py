def problem(reply, status):
    """Check that the reply is a whole RFC 9457 document with this status; returns its detail."""
    __tracebackhide__ = True
    assert reply.status_code == status, reply.text[:500]
    assert reply.headers["content-type"] == "application/problem+json"
    document = reply.json()
    assert document["status"] == status
    assert all(document[name] for name in ("type", "title", "detail", "code")), document
    assert len(reply.content) < 10_000, "a refusal does not repeat a long input"
    return document["detail"]
