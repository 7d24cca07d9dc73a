import pytest
from django.core.exceptions import ValidationError

from a2a.kanban.boards import route_by
from a2a.models import Project

MAPPED = {
    "/code": "all",
    "/code/app": "app",
    "app": "named",
    "docs": "docs",
    "/code/app/docs/api": "api",
    "café": "cafe",
}


@pytest.mark.parametrize(
    ("project", "board"),
    [
        ("/code/other", "all"),
        ("/code/app", "app"),
        ("/code/app/src", "app"),
        ("/code/app2", "all"),
        ("/code/app/docs/guide", "docs"),
        ("/code/app/docs/api/v1", "api"),
        ("/docs/app", "named"),
        ("/home/cafe\u0301", "cafe"),
        ("/codex", "default"),
        ("/", "default"),
    ],
)
def test_the_deepest_match_wins(project, board):
    assert route_by(project, MAPPED).board == board


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("folder", "board"), [("code/app", "b"), ("..", "b"), ("./", "b"), ("app", "My Board"), ("app", "../x")]
)
def test_a_mapping_that_could_never_work_is_refused(folder, board):
    with pytest.raises(ValidationError):
        Project(folder=folder, board=board).full_clean()


@pytest.mark.django_db
def test_one_folder_cannot_be_mapped_twice_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    Project.objects.create(folder=str(tmp_path / "real"), board="one")
    with pytest.raises(ValidationError, match="same folder"):
        Project(folder=f"{tmp_path}/link/", board="two").full_clean()
