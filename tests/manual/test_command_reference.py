"""The manual names only commands and options that exist, and its list of them is up to date."""

import re

from tests.manual.command_reference import PAGE, TOP, reference_text, subcommands
from tests.manual.test_links import PAGES


def test_the_list_of_commands_is_up_to_date():
    is_current = PAGE.read_text("utf-8") == reference_text()
    assert is_current, "Run: python -m tests.manual.command_reference"


def is_known(words):
    """Whether these words after `labctl` name a command, and only options that it has."""
    command = TOP
    for word in words:
        if not subcommands(command) or not re.fullmatch(r"[a-z][a-z-]*", word):
            break
        if word not in subcommands(command):
            return False
        command = subcommands(command)[word]
    known = {"--help"}
    for parameter in command.params:
        known.update(parameter.opts + parameter.secondary_opts)
    return known >= set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", " ".join(words)))


def test_every_command_that_a_page_mentions_exists():
    assert not is_known(["masks", "polish"])
    assert not is_known(["masks", "show", "--polish"])
    unknown = []
    for page in PAGES:
        text = page.read_text("utf-8")
        in_sentences = re.findall(r"`labctl ([^`]+)`", text)
        in_console_blocks = re.findall(r"^\$ labctl ([^#\n]+)", text, re.MULTILINE)
        for mention in in_sentences + in_console_blocks:
            if not is_known(mention.split()):
                unknown.append(f"{page.name}: labctl {mention}")
    assert not unknown
