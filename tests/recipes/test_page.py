import importlib
import pkgutil

import tests.recipes
from tests.recipes.page import BLOCKS, TESTED


def test_every_command_on_the_page_has_a_test():
    for module in pkgutil.iter_modules(tests.recipes.__path__):
        importlib.import_module(f"tests.recipes.{module.name}")
    # A recipe with no block at all counts as one untested block.
    on_page = {(heading, n) for heading, own in BLOCKS.items() for n in range(max(1, len(own)))}
    assert on_page == TESTED
