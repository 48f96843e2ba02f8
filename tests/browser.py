"""What a real browser finds wrong with a page, in a narrow and in a wide window."""

from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

NARROW = 360
WIDE = 1280

_OPEN_EVERYTHING = """async () => {
    for (const details of document.querySelectorAll("details")) details.open = true;
    for (const image of document.images) image.loading = "eager";
    await Promise.allSettled([...document.images].map(image => image.decode()));
}"""

_FAULTS = """(tablesMayScroll) => {
    const faults = [];
    const width = document.documentElement.clientWidth;
    const report = (fault, node) => faults.push(
        `${fault}: ${node.tagName} ${(node.alt || node.textContent).trim().slice(0, 60)}`
    );
    if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");
    for (const image of document.images) {
        const box = image.getBoundingClientRect();
        if (!image.naturalWidth) report("broken picture", image);
        else if (Math.abs(box.width * image.naturalHeight / image.naturalWidth - box.height) > 2)
            report("distorted picture", image);
    }
    for (const link of document.querySelectorAll("a[href^='#']"))
        if (!document.getElementById(link.hash.slice(1))) report("broken link", link);
    for (const link of document.querySelectorAll("nav a"))
        if (link.offsetHeight > 30 && link.offsetWidth < width / 2) report("squeezed", link);
    for (const node of document.body.querySelectorAll("*")) {
        const box = node.getBoundingClientRect();
        if (!box.width) continue;
        if (box.left < 12) report("at the left edge", node);
        const isScrolled = tablesMayScroll && node.parentElement.closest(".table");
        if (box.right > width - 12 && !isScrolled) report("at the right edge", node);
        const overflows = node.clientWidth && node.scrollWidth > node.clientWidth + 1;
        const scrolls = tablesMayScroll && getComputedStyle(node).overflowX == "auto";
        if (overflows && !scrolls) report("cut off", node);
    }
    return faults;
}"""


def faults_of(browser, path, width):
    page = browser.new_page(viewport={"width": width, "height": 800})
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.absolute().as_uri())
    page.evaluate(_OPEN_EVERYTHING)
    faults = page.evaluate(_FAULTS, width == NARROW)
    links = page.eval_on_selector_all("a", "links => links.map(link => link.href)")
    page.close()
    for url in map(urlparse, links + requests):
        if url.scheme not in ("file", "data"):
            faults.append(f"needs the network: {url.geturl()}")
        elif url.scheme == "file" and not Path(url2pathname(url.path)).is_file():
            faults.append(f"missing file: {Path(url.path).name}")
    return faults
