"""Splat scenes as a trainer stores them, and a slow renderer that shares no code with the package's."""

import numpy as np
from scipy.spatial.transform import Rotation

from forgebench.jobs import Camera


def random_scene(count, seed, degree=3, log_scale=-2.0):
    random = np.random.default_rng(seed)
    scene = {
        "means": random.uniform(-1, 1, (count, 3)),
        "scales": random.normal(log_scale, 0.7, (count, 3)),
        "quats": random.normal(size=(count, 4)),
        "opacities": random.normal(1, 3, count),
        "coeffs": random.normal(0, 0.6, (count, (degree + 1) ** 2, 3)),
    }
    return {key: value.astype(np.float32) for key, value in scene.items()}


def columns_of(scene):
    """The PLY properties, in Inria's order."""
    rest = scene["coeffs"][:, 1:].transpose(0, 2, 1)
    groups = {
        "f_dc": scene["coeffs"][:, 0],
        "f_rest": rest.reshape(len(rest), 3 * rest.shape[2]),
        "scale": scene["scales"],
        "rot": scene["quats"],
    }
    columns = dict(zip("xyz", scene["means"].T, strict=True)) | {"opacity": scene["opacities"]}
    return columns | {f"{name}_{i}": column for name, group in groups.items() for i, column in enumerate(group.T)}


def write_ply(path, columns, comment="test"):
    header = ["ply", "format binary_little_endian 1.0", f"comment {comment}", f"element vertex {len(columns['x'])}"]
    header += [f"property float {name}" for name in columns] + ["end_header", ""]
    path.write_bytes("\n".join(header).encode() + np.stack(list(columns.values()), 1).astype("<f4").tobytes())
    return path


def camera_at(rotation_vector, distance, size=(37, 45), focal=(40, 44), principal=(20.3, 15.1)):
    """Facing the origin, with an off-centre principal point."""
    c2w = np.eye(4)
    c2w[:3, :3] = Rotation.from_rotvec(rotation_vector).as_matrix()
    c2w[:3, 3] = -distance * c2w[:3, 2]
    return Camera(*focal, *principal, tuple(map(tuple, c2w.tolist())), size, (0, size[0], 0, size[1]))


def harmonics(direction, count):
    """Real spherical harmonics with the Condon-Shortley phase, from Legendre functions."""
    from scipy.special import factorial, lpmv

    x, y, z = direction / np.linalg.norm(direction)
    azimuth, values = np.arctan2(y, x), []
    for degree in range(round(count**0.5)):
        for order in range(-degree, degree + 1):
            m = abs(order)
            norm = np.sqrt((2 * degree + 1) / (4 * np.pi) * factorial(degree - m) / factorial(degree + m))
            wave = 1 if m == 0 else np.sqrt(2) * (np.sin if order < 0 else np.cos)(m * azimuth)
            values.append(norm * lpmv(m, degree, z) * wave)
    return np.array(values)


def slow_render(scene, camera, mip=False):
    """The whole frame in float64, a splat at a time. Also, which pixels came too near a threshold to be compared."""
    scene = {key: value.astype(float) for key, value in scene.items()}
    (height, width), c2w = camera.frame, np.array(camera.c2w)
    focal, principal, frame = (
        np.array([camera.fx, camera.fy]),
        np.array([camera.cx, camera.cy]),
        np.array([width, height]),
    )
    samples = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1) + 0.5
    image, clear = np.zeros((height, width, 4)), np.ones((height, width))
    stopped, doubtful = np.zeros((2, height, width), bool)
    positions = (scene["means"] - c2w[:3, 3]) @ c2w[:3, :3]
    for i in np.argsort(positions[:, 2], kind="stable"):
        slope, depth = positions[i, :2] / positions[i, 2], positions[i, 2]
        if depth < 0.01:
            continue
        limited = np.clip(slope, (-0.15 * frame - principal) / focal, (1.15 * frame - principal) / focal)
        jacobian = np.column_stack([np.diag(focal), -focal * limited]) / depth
        rotation = Rotation.from_quat(np.roll(scene["quats"][i], -1)).as_matrix()
        spread = jacobian @ c2w[:3, :3].T @ rotation @ np.diag(np.exp(scene["scales"][i]))
        covariance = spread @ spread.T + (0.1 if mip else 0.3) * np.eye(2)
        opacity = 1 / (1 + np.exp(-scene["opacities"][i]))
        if mip:
            opacity *= np.sqrt(np.linalg.det(spread @ spread.T) / np.linalg.det(covariance))
        offset = samples - (focal * slope + principal)
        alpha = np.minimum(0.999, opacity * np.exp(-0.5 * (offset @ np.linalg.inv(covariance) * offset).sum(-1)))
        doubtful |= ~stopped & (abs(alpha * 255 - 1) < 1e-4)
        alpha[alpha < 1 / 255] = 0
        doubtful |= ~stopped & (abs(clear * (1 - alpha) / 1e-4 - 1) < 1e-3)
        stopped |= clear * (1 - alpha) <= 1e-4
        alpha[stopped] = 0
        coefficients = scene["coeffs"][i]
        colour = np.maximum(0, 0.5 + harmonics(scene["means"][i] - c2w[:3, 3], len(coefficients)) @ coefficients)
        image[..., :3] += (alpha * clear)[..., None] * colour
        clear *= 1 - alpha
    image[..., 3] = 1 - clear
    return image, doubtful
