# ruff: noqa: RUF001
import posixpath
from urllib.parse import urlsplit

import pytest
from ada_url import URL
from hypothesis import given, settings
from hypothesis import strategies as st

from callgate.inspection.paths.roots import check_path
from callgate.inspection.urls.listed_hosts import check_url

HOSTS = ["example.com", "*.example.org", "api.example.net:8443", "bücher.example", "[::1]:8000"]


@pytest.mark.parametrize(
    ("roots", "inside", "outside"),
    [
        (
            ["/srv/app", "/tmp/"],
            r". a a/../b /srv/app /srv//app/./a ../app/a /tmp/a a..b ..a 100%.txt a\b ~$draft.docx "
            r"a~ é $id.tsx a/[...b]",
            r"""/ .. a/../.. /srv/app2 /srv/APP ~ ~/a ~root/a ..\a a\..\.. C:\a C:a \\host\a
            %2e%2e/a ..%252fa file:///etc/a
            $HOME/a ${HOME} %TEMP%\a ．．/a a\b/../../c ..;/a a/NUL""",
        ),
        (["."], "a ./a a/.. a/b/../c", r"/a .. ../a a/../../a ~/a C:\a \a"),
        (["docs", "../shared"], "a ../docs/a ../../shared/a", "../a /docs/a ../docs2"),
        ([".."], "a a/..", "../a"),
        (["/"], "/a /../a a", "~/a"),
        (["~/work"], "a ~/work/a", "~/a ~/work/../../work /work"),
        ([r"C:\Work"], r"a c:/work/a C:\WORK\a\..\b", r"D:\Work C:\Work2 ..\a \a \\?\C:\a"),
        ([], "", "a /"),
    ],
)
def test_paths(roots, inside, outside):
    assert [path for path in inside.split() if check_path(path, roots)] == []
    assert [path for path in outside.split() if not check_path(path, roots)] == []


@pytest.mark.parametrize(
    "value", ["", "a\0b", "a%00b", " /etc/a", ".. /a", "a" * 40_000, None, 3], ids=lambda v: repr(v)[:9]
)
def test_odd_paths_are_refused(value):
    assert check_path(value, ["/srv"])


def test_urls_on_listed_hosts_pass():
    urls = """https://example.com HTTP://EXAMPLE.com./a?b=c@d#e https://example.com:443/ https://a.b.example.org/a
    https://api.example.net:8443/ https://bücher.example/ https://xn--bcher-kva.example http://[::1]:8000/"""
    assert [url for url in urls.split() if check_url(url, HOSTS)] == []


def test_other_urls_are_refused():
    urls = r"""https://example.com.evil.test https://evilexample.com https://a.example.com https://example.org
    https://evilexample.org https://example.com@evil.test https://evil.test\@example.com https://example.com\.evil.test
    https://evil.test#@example.com https://evil.test?.example.org https://example.com:8443 https://api.example.net
    ftp://example.com //example.com example.com https:example.com https:///example.com https://ex%61mple.com
    https://evil.test%2f.example.org https://evil.test／.example.org https://.example.org javascript://example.com/"""
    odd = [" https://example.com", "https://example.com/\r\nHost: a", "https://exam\tple.com", None]
    assert [url for url in [*urls.split(), *odd] if not check_url(url, HOSTS)] == []


def test_a_refusal_names_the_host_but_no_credential():
    assert "'evil.test'" in str(check_url("https://evil.test/a", HOSTS))
    key = "AKIA" + "IOSFODNN7EXAMPLE"
    assert "iosfodnn" not in repr([check_url(f"https://{key}.test", HOSTS), check_path(f"/{key}", ["/a"])]).lower()


def made_of(pieces):
    return st.lists(st.sampled_from(pieces.split()) | st.text(max_size=1), max_size=8).map("".join)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(made_of(r"/ .. ../ . a srv app \ ~ %2e C:"))
def test_an_accepted_path_is_inside_for_the_standard_library_too(path):
    if check_path(path, ["/srv/app"]) is None:
        assert (posixpath.normpath(posixpath.join("/srv/app", path)) + "/").startswith("/srv/app/")


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(made_of(r"example.com evil.test @ \ / # ? : 443 . [ ] %2e"))
def test_both_kinds_of_parser_agree_on_an_accepted_url(rest):
    url = "https://" + rest
    if check_url(url, ["example.com"]) is None:
        assert (
            URL(url).hostname.rstrip(".") == urlsplit(url).hostname.encode("idna").decode().rstrip(".") == "example.com"
        )
