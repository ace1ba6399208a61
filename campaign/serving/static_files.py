"""The pages' scripts and styles. They are the same for everyone, and so need no token."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, HTTPException
from fastapi.responses import Response

from campaign.views.html.rendering import stylesheet

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def static_text(package: str, name: str) -> str:
    return (files(package) / "static" / name).read_text(encoding="utf-8")


def static_routes(*packages: str) -> APIRouter:
    """Serves the shared files, and those in the `static` folder of each package."""
    router = APIRouter()
    owners = {
        file.name: package
        for package in ("campaign.serving", *packages)
        for file in (files(package) / "static").iterdir()
        if PurePath(file.name).suffix in _MEDIA_TYPES
    }

    @router.get("/static/{name}")
    def static(name: str) -> Response:
        if name == "report.css":
            return Response(stylesheet(name), media_type="text/css")
        if name not in owners:
            raise HTTPException(404)
        before = stylesheet() if name == "page.css" else ""
        return Response(before + static_text(owners[name], name), media_type=_MEDIA_TYPES[PurePath(name).suffix])

    return router
