"""Signing in and out. The cookie holds the token itself, so revoking a token ends its sign-ins."""

import hmac
import re
from urllib.parse import urlsplit

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from markupsafe import Markup
from werkzeug.exceptions import Forbidden, Unauthorized

from npuq_service.api import access
from npuq_service.api.context import public_url

routes = Blueprint("signin", __name__)

_COOKIE_SECONDS = 30 * 86400
_MAX_FORM_BYTES = 32 * 1024
# Browsers read `//host` and `/\host` as another site, and drop tabs and line breaks before they do.
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


@routes.get("/login")
@access.public
def form() -> str:
    ended = None
    if access.secret():
        try:
            access.identify(access.secret())
        except Unauthorized as error:
            ended = f"Your sign-in has ended. {error.description}"
    return render_template("signin.html", next=request.args.get("next", ""), error=ended)


@routes.post("/login")
@access.public
def sign_in() -> ResponseReturnValue:
    request.max_content_length = _MAX_FORM_BYTES
    token, wanted = request.form.get("token", "").strip(), request.form.get("next", "")
    try:
        access.identify(token)
    except Unauthorized:
        return render_template(
            "signin.html", next=wanted, error="That token is not known here, has expired, or was revoked."
        ), 401
    response = redirect(wanted if _OWN_PAGE.fullmatch(wanted) else url_for("lists.jobs"), 303)
    is_secure = request.is_secure or public_url().startswith("https:")
    # Lax, not Strict: a job's link, followed from a chat, should open the job.
    response.set_cookie(access.cookie_name(), token, _COOKIE_SECONDS, secure=is_secure, httponly=True, samesite="Lax")
    return response


@routes.post("/logout")
def sign_out() -> ResponseReturnValue:
    response = redirect(url_for(".form"), 303)
    response.delete_cookie(access.cookie_name())
    response.headers["Clear-Site-Data"] = '"storage"'  # The form's drafts.
    return response


def to_sign_in() -> ResponseReturnValue:
    wanted = request.environ.get("RAW_URI", request.full_path) if request.method in access.SAFE_METHODS else None
    return redirect(url_for("signin.form", next=wanted if wanted != "/" else None), 303)


def csrf_field() -> Markup:
    return Markup('<input type="hidden" name="csrf" value="{}">').format(_csrf_token())


def refuse_forged_forms() -> None:
    """A form must come from this site, and once there is a cookie, from a page that was made for that cookie."""
    if request.method in access.SAFE_METHODS or not access.is_page() or request.endpoint is None:
        return
    if _comes_from_elsewhere():
        raise Forbidden("This form was sent from another site. Behind a proxy, set NPUQ_PUBLIC_URL.")
    needs_proof = not access.is_public(request.endpoint) and not access.bearer_token()
    if needs_proof and not hmac.compare_digest(request.form.get("csrf", "").encode(), _csrf_token().encode()):
        raise Forbidden("This form is from an earlier sign-in. Load its page again, and send it again.")


def _comes_from_elsewhere() -> bool:
    if site := request.headers.get("Sec-Fetch-Site"):  # sent only over HTTPS and on loopback
        return site not in ("same-origin", "none")
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2] not in (request.host, urlsplit(public_url()).netloc)


def _csrf_token() -> str:
    return hmac.new(access.secret().encode(), b"csrf", "sha256").hexdigest()
