import pytest

from tests.support.harness import choose, give_file, go_to, settle, visit

expect = pytest.importorskip("playwright.sync_api").expect

SCRIPT = """\
import argparse, torch
parser = argparse.ArgumentParser()
parser.add_argument("--rows", type=int, required=True)
rows = parser.parse_args().rows
model = torch.nn.Linear(1024, 1024).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(3):
    history = torch.zeros(rows, 2**20, device="cuda")
    loss = model(torch.ones(rows * (step + 1), 1024, device="cuda")).sum()
    loss.backward()
    optimizer.step()
    print(f"step {step} on {torch.cuda.get_device_name()}, loss {loss.item()}")
    del history
"""


def test_an_uploaded_script_shows_its_blocks_and_the_line_that_holds_the_most(browser, server, tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    page = visit(browser, f"{server.url}/padding")
    choose(page, "Look at", "your script")
    go_to(page, "Overview")
    expect(page.get_by_text("Give a training or inference script")).to_be_visible()
    give_file(page, tmp_path / "job.py")
    expect(page.locator(".st-key-status")).to_contain_text("the following arguments are required: --rows")

    arguments = page.get_by_role("textbox", name="Arguments")
    arguments.fill("--rows 5120")  # of 4 MiB each
    arguments.press("Control+Enter")
    expect(page.locator("h4")).to_contain_text("Fits: it needs 20.")
    settle(page)
    page.get_by_role("button", name="Output").click()
    expect(page.get_by_test_id("stPopoverBody").filter(has_text="step 2 on NVIDIA A100")).to_be_visible()
    page.keyboard.press("Escape")

    go_to(page, "Blocks")
    expect(page.locator("h4")).to_contain_text("job.py:8 holds the most, 20 GiB")
    expect(page.locator(".st-key-block_details")).to_contain_text("history = torch.zeros(rows, 2**20")
    settle(page)

    page.reload()
    expect(page.locator("h4")).to_contain_text("job.py:8 holds the most, 20 GiB")
    expect(page.get_by_role("textbox", name="Arguments")).to_have_value("--rows 5120")
