from .analyses.selection import Selection as Selection
from .analyses.selection import paper_grid as paper_grid
from .analyses.selection import select as select
from .analyses.stability import stability as stability
from .estimators.graph import Graph as Graph
from .estimators.loading import load as load
from .estimators.nebula import Nebula as Nebula
