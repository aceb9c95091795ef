"""Serves one request. The arguments are the descriptor of the connection, and the user's working folder."""

from __future__ import annotations

import os
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from npuplan_triton.child.serving import serve

descriptor, working_folder = sys.argv[1:]
scratch = Path.cwd()
os.set_inheritable(int(descriptor), False)
os.chdir(working_folder)
connection: Connection[Any, Any] = Connection(int(descriptor))
serve(connection.recv(), scratch, connection)
