"""A form that is sent twice, as by a double click, submits once."""

import hashlib
import secrets

from flask import redirect, request, url_for
from markupsafe import Markup
from werkzeug import Response

from npuq.models.request import Submission, SweepSubmission
from npuq_service.api import access


def once_field() -> Markup:
    return Markup('<input type="hidden" name="once" value="{}">').format(secrets.token_hex(8))


def submit_once(submission: Submission) -> Response:
    """Leads to its page. After Back, the same form may hold another request, so the key covers that too."""
    user, jobs, key = access.caller().user, access.jobs(), request.form.get("once")
    if key:
        key += hashlib.sha256(submission.model_dump_json().encode()).hexdigest()
    if isinstance(submission, SweepSubmission):
        return redirect(url_for("sweeps.show", id=jobs.sweep(user, submission, key)[0].sweep), 303)
    return redirect(url_for("job.show", id=jobs.submit(user, submission, key).id), 303)
