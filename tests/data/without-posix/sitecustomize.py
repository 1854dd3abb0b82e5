"""Takes from every Python process that has this folder on its path the names that Windows lacks."""

import importlib
import os
import signal
import sys

os.supports_dir_fd.clear()  # before shutil chooses by it how to remove a tree
for library in ("subprocess", "psutil", "platformdirs"):  # which have other code for Windows
    importlib.import_module(library)

_MISSING = {
    os: "fork forkpty pread pwrite O_NOFOLLOW O_NONBLOCK O_DIRECTORY O_CLOEXEC O_TMPFILE "
    "killpg setsid setpgid getpgid getuid geteuid getgid chown fchown fchmod mkfifo wait4 nice getloadavg "
    "sched_getaffinity",
    signal: "SIGHUP SIGCHLD SIGALRM SIGPIPE SIGQUIT SIGUSR1 SIGUSR2 alarm setitimer pthread_sigmask",
}
for module, names in _MISSING.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
