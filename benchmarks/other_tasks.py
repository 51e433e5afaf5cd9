"""Three steady tasks on meshes that were made up after the branches, with no look at their forms.

`mould` has since led to sources that scalars place, so only the other two are blind tests.

They are tasks of `steady.py`. Each returns one `tasks.Run` of about 1,000 nodes, and is called with
`np.random.default_rng([seed, i])` for run i.
"""

import numpy as np
import skfem as fem
from matplotlib.path import Path
from scipy.ndimage import map_coordinates
from scipy.sparse import coo_array, eye_array, triu
from scipy.sparse.csgraph import dijkstra
from skfem.helpers import dot, grad
from tasks import LAPLACE, UNIT, Run, holed, smooth_field

MASS = fem.BilinearForm(lambda u, v, w: u * v)


def extruded(section, depths):
    """Return the tetrahedra of a triangle mesh drawn out along z: three to each prism."""
    count = section.nvertices
    points = np.vstack([np.tile(section.p, len(depths)), np.repeat(depths, count)])
    a, b, c = np.sort(section.t, axis=0)  # With sorted corners, neighbours cut their faces alike.
    d, e, f = a + count, b + count, c + count
    layer = np.hstack([[a, b, c, d], [b, c, d, e], [c, d, e, f]])
    cells = np.hstack([layer + k * count for k in range(len(depths) - 1)])
    return fem.MeshTet(points, cells).oriented()


def mould(rng):
    """The temperature in a block with a cooling channel, under a hot spot on its top face.

    The channel's place and radius change from run to run, and so does the mesh of tetrahedra. The
    coolant warms along the channel, and the conductivity 1 / (1 + T / 2) falls with temperature.
    The truth has linear elements on the run's own mesh.
    """
    centre = np.array([rng.uniform(0.35, 0.65), rng.uniform(0.35, 0.6)])
    section = holed(rng, centre, rng.uniform(0.08, 0.16), 0, n=9, around=14)
    mesh = extruded(section, np.linspace(0, 1, 10))
    power, film = rng.uniform(0.5, 2), rng.uniform(5, 25)
    spot_x, spot_z = rng.uniform(0.2, 0.8, 2)
    basis, outer = fem.Basis(mesh, fem.ElementTetP1()), mesh.boundary_facets()
    middles = mesh.p[:, mesh.facets[:, outer]].mean(axis=1)
    channel = basis.boundary(outer[(abs(middles - 0.5) < 0.499).all(axis=0)])
    top = basis.boundary(outer[middles[1] > 0.999])

    @fem.LinearForm
    def heating(v, w):
        squared = (w.x[0] - spot_x) ** 2 + (w.x[2] - spot_z) ** 2
        return power * np.exp(-squared / 0.08) / (0.08 * np.pi) * v

    coolant = fem.LinearForm(lambda v, w: 0.1 * power * w.x[2] * v)
    load = heating.assemble(top) + film * coolant.assemble(channel)
    cooling, heat = film * MASS.assemble(channel), basis.zeros()
    conduction = fem.BilinearForm(lambda u, v, w: dot(grad(u), grad(v)) / (1 + w.heat / 2))
    for _ in range(50):
        before, heat = heat, fem.solve(conduction.assemble(basis, heat=heat) + cooling, load)
        if abs(heat - before).max() < 1e-5 * heat.max():
            break
    inputs = {"power": power, "film": film, "spot_x": spot_x, "spot_z": spot_z}
    return Run(mesh.p.T, mesh.t.T, inputs, heat)


def arrival(rng):
    """The time at which a front from the left side arrives, round an obstacle: |∇T| = 1 / speed.

    The truth is the quickest path along straight legs, each of which spans up to four edges of the
    mesh refined once. A leg's time is by Simpson's rule, and no leg crosses the obstacle.
    """
    around, table = 48, np.linspace(0, 1, 97)
    mesh = holed(rng, rng.uniform(0.35, 0.65, 2), rng.uniform(0.1, 0.2), 0.6, n=29, around=around)
    logarithm = 0.4 * smooth_field(rng)(np.meshgrid(table, table, indexing="ij", sparse=True))

    def slowness(x):
        return np.exp(-map_coordinates(logarithm, x * (len(table) - 1), order=1, mode="nearest"))

    fine = mesh.refined()
    points, count = fine.p, fine.nvertices
    edges = coo_array((np.ones(fine.nfacets), tuple(fine.facets)), (count, count))
    near = (edges + edges.T + eye_array(count)).tocsr()
    legs = triu((near @ near) @ (near @ near), 1).tocoo()
    start, end = points[:, legs.row], points[:, legs.col]
    middle, at_nodes, outline = (start + end) / 2, slowness(points), mesh.p[:, :around].T
    times = np.hypot(*(end - start)) * (
        at_nodes[legs.row] + 4 * slowness(middle) + at_nodes[legs.col]
    )
    centre = outline.mean(axis=0)  # The outline is shrunk a little, so that a leg may follow it.
    free = ~Path(centre + 0.999 * (outline - centre)).contains_points(middle.T)
    graph = coo_array((times[free] / 6, (legs.row[free], legs.col[free])), (count, count))
    found = dijkstra(graph, False, np.flatnonzero(points[0] == 0), min_only=True)
    return Run(mesh.p.T, mesh.t.T, {"speed": 1 / slowness(mesh.p)}, found[: mesh.nvertices])


def horn(rng):
    """The amplitude of the sound pressure in a horn, by Helmholtz's equation.

    A piston drives the throat, the walls are hard, and the mouth has a plane wave's impedance. All
    runs share their cells, which are stretched to the horn's shape. Its elements are quadratic.
    """
    wavenumber, mouth, flare = rng.uniform(3, 9), rng.uniform(0.25, 0.5), rng.uniform(1, 3)
    square = fem.MeshTri.init_tensor(np.linspace(0, 1, 50), np.linspace(-1, 1, 21))
    x, y = square.p
    mesh = fem.MeshTri(np.array([x, y * (0.1 + (mouth - 0.1) * x**flare)]), square.t)
    basis = fem.Basis(mesh, fem.ElementTriP2())
    throat, opening = (basis.boundary(lambda x, end=end: x[0] == end) for end in (0, 1))
    matrix = LAPLACE.assemble(basis) - wavenumber**2 * MASS.assemble(basis)
    matrix = matrix + 1j * wavenumber * MASS.assemble(opening)
    pressure = fem.solve(matrix, 1j * wavenumber * UNIT.assemble(throat))
    inputs = {"wavenumber": wavenumber, "mouth": mouth, "flare": flare}
    return Run(mesh.p.T, mesh.t.T, inputs, abs(pressure[basis.nodal_dofs[0]]))
