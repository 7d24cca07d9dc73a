"""What is taken out of a command line before it is kept, and what is not."""

import pytest

from hermesbridge.lib.redaction import command_line

HIDDEN = "hunter2hunter2hunter2"


@pytest.mark.parametrize(
    "line",
    [
        "API_TOKEN=@@ python3 app.py",
        "export OPENAI_API_KEY='@@' && make",
        'PGPASSWORD="@@" psql',
        "SECRET_KEY_BASE=@@ rails s",
        "docker run -e DB_PASS=@@ image",
        "sh -c 'API_TOKEN=@@ python3 app.py'",
        "echo \"it's\"; API_TOKEN='@@' make",
        "echo 'STRIPE_KEY=@@' >> settings",
        "curl -H 'Authorization: Bearer @@' https://example.com",
        'curl -H "X-Api-Key: @@" https://example.com',
        "curl -H 'Cookie: session=@@' https://example.com",
        "curl -u admin:@@ https://example.com",
        'curl -d \'{"user": "me", "password": "@@"}\' https://example.com',
        'curl -d "{\\"apiKey\\":\\"@@\\"}" https://example.com',
        "curl 'https://example.com/?page=2&access_token=@@&size=1'",
        "psql postgres://me:@@@db.example.com/shop",
        "psql postgres://me:@@@rest@db.example.com/shop",
        "git clone https://@@@example.com/shop.git",
        "deploy --password @@ --fast",
        "deploy --api-key=@@",
        "mysql -u root -p@@ shop",
        "docker login -u me -p @@",
        "echo @@ | docker login --password-stdin",
        "gh auth login --with-token <<< @@",
        "npm config set //registry.example.com/:_authToken @@",
        "aws configure set aws_secret_access_key @@",
        "git config --global github.token @@",
        "python3 -c \"connect(password='@@')\"",
    ],
)
def test_a_secret_goes_and_the_rest_of_the_line_stays(line):
    before, _, after = line.partition("@@")
    kept = command_line(before + HIDDEN + after)
    assert "hunter2" not in kept
    assert (kept[:3], kept.count("[secret]"), command_line(kept)) == (line[:3], 1, kept)
    assert kept.endswith(after.lstrip("'\")").removeprefix("@rest"))


def test_a_known_kind_of_token_goes_wherever_it_stands():
    assert command_line("deploy ghp_" + "a1B2" * 9) == "deploy [secret]"


@pytest.mark.parametrize("sign", "+-")
@pytest.mark.parametrize("line", ["API_TOKEN=@@", "--token=@@", "--password @@", "Bearer @@"])
def test_the_sign_of_a_diff_hides_no_secret(sign, line):
    assert command_line(sign + line.replace("@@", HIDDEN)) == sign + line.replace("@@", "[secret]")


def test_the_text_of_a_here_document_goes():
    line = f"cat > a <<'END' && cat > b <<-TWO\n{HIDDEN}\nmore\nEND\n\t{HIDDEN}\n\tTWO\nmake"
    assert command_line(line) == "cat > a <<'END' && cat > b <<-TWO\n…\nEND\n…\n\tTWO\nmake"
    assert command_line(f"cat <<END\n{HIDDEN}") == "cat <<END\n…"


@pytest.mark.parametrize(
    "line",
    [
        "git commit -m 'Fix the token check' --author=me",
        "GIT_AUTHOR_NAME=me TOKENIZERS_PARALLELISM=false pytest -k test_password -p no:cacheprovider",
        'curl -H "Authorization: Bearer $TOKEN" http://localhost:8000/a@b',
        "API_TOKEN=$API_TOKEN run --token-file /run/token --max-tokens 100",
        "git clone ssh://git@example.com/shop.git && mkdir -p out && docker run -u 1000:1000 -p 80:80 image",
        "grep -rn 'password=' src && rm -r build",
        'grep "token:" a.yml; rm -r build',
        "echo $((1<<n))\nrm -r build",
        "python3 -c 'print(1 << n)'\nrm -r build",
        "src/auth/token.py, docs/password.md",
    ],
)
def test_an_ordinary_line_stays_as_it_is(line):
    assert command_line(line) == line


@pytest.mark.parametrize("piece", ["token=", "curl ", "echo a", "://a:", "set ", "'a", "--a ", "<<A\n", "eyJaaaaaaaa."])
def test_the_longest_line_is_got_through(piece):
    assert command_line((piece * 32_000)[:32_000] + f"\nA\n; x --password {HIDDEN}").count(HIDDEN) == 0
