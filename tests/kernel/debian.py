"""Debian's packages for a guest. They are unpacked into a folder, with an apt state of its own, so the host's
packages and kernel stay as they are."""
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

from harness import run


class Tree:
    """The packages of one architecture, under `root`."""

    def __init__(self, folder, architecture):
        self.root, self.state = folder / "root", folder / "apt"
        self.archives = self.state / "cache/archives"
        for needed in (self.root, self.state / "lists/partial", self.archives / "partial", self.state / "unpacked"):
            needed.mkdir(parents=True, exist_ok=True)
        (self.state / "status").touch()
        settings = {"Dir::State": self.state, "Dir::State::status": self.state / "status",
                    "Dir::Cache": self.state / "cache", "APT::Architecture": architecture,
                    "APT::Architectures": architecture, "APT::Sandbox::User": "root", "Acquire::Languages": "none",
                    "Acquire::Retries": 3, "Debug::NoLocking": "true"}
        self.options = [f"-o{name}={value}" for name, value in settings.items()]
        self.is_updated = False

    def apt(self, program, *arguments):
        if not self.is_updated:
            run("apt-get", *self.options, "-qq", "update")
            self.is_updated = True
        return run(program, *self.options, *arguments, cwd=self.archives).stdout

    def dependencies(self, package, pattern):
        """The direct ones whose names match."""
        return re.findall(rf"Depends: ({pattern}\S*)", self.apt("apt-cache", "depends", package))

    def once(self, name, fetch):
        """Calls `fetch` and unpacks what it downloads, unless that was done before under this name."""
        mark = self.state / "unpacked" / name
        if mark.exists():
            return
        fetch()
        archives = sorted(self.archives.glob("*.deb"))
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda archive: run("dpkg", "-x", archive, self.root), archives))
        for archive in archives:
            archive.unlink()
        self.keep_links_inside()
        mark.touch()

    def keep_links_inside(self):
        for link in self.root.glob("usr/lib/*/*.so"):
            if link.is_symlink() and link.readlink().is_absolute():
                target = self.root / link.readlink().relative_to("/")
                link.unlink()
                link.symlink_to(os.path.relpath(target, link.parent))

    def add(self, *packages):
        self.once("+".join(packages), lambda: self.apt("apt-get", "download", *packages))

    def add_with_dependencies(self, *packages):
        self.once("+".join(packages), lambda: self.apt("apt-get", "install", "-y", "--download-only",
                                                       "--no-install-recommends", *packages))


def add_kernel(tree, host_tree, architecture, series):
    """Unpacks the newest cloud kernel of a series such as "6.12", or of Debian's usual one if that is empty.
    Returns its image and the folder that modules are built against."""
    flavour = f"{series}-cloud-{architecture}".lstrip("-")

    def fetch():
        headers, = tree.dependencies(f"linux-headers-{flavour}", "linux-headers-")
        tree.apt("apt-get", "download", headers, *tree.dependencies(headers, "linux-headers-"),
                 *tree.dependencies(f"linux-image-{flavour}", "linux-image-"))

    tree.once(flavour, fetch)
    headers = max(tree.root.glob(f"usr/src/linux-headers-{series or '6.1'}.*-cloud-{architecture}"))
    release = headers.name.removeprefix("linux-headers-")
    common = headers.with_name(headers.name.replace(f"cloud-{architecture}", "common"))
    (headers / "Makefile").write_text(f"include {common}/Makefile\n")

    # The build's own tools run on the host.
    tools = (headers / "scripts").readlink().parent.name
    host_tree.add(tools)
    if tree is not host_tree:
        shutil.copytree(host_tree.root / "usr/lib" / tools, tree.root / "usr/lib" / tools, dirs_exist_ok=True)
    return tree.root / f"boot/vmlinuz-{release}", headers
