"""The speed-ups as an SVG bar chart."""

from html import escape

_ROW, _LEFT, _BARS = 26, 210, 440


def bar_chart(ratios):
    """`ratios` maps each title to how many times faster tritonbind was."""
    scale = _BARS / max(ratios.values())
    height = _ROW * len(ratios) + 56
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LEFT + _BARS + 60}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{_LEFT}" y="22" font-weight="bold">Times faster than the baseline</text>',
    ]
    for row, (title, ratio) in enumerate(ratios.items()):
        top, width = 36 + row * _ROW, ratio * scale
        parts += [
            f'<text x="{_LEFT - 8}" y="{top + 14}" text-anchor="end">{escape(title)}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{width:.0f}" height="18" fill="#3a76b8"/>',
            f'<text x="{_LEFT + width + 6:.0f}" y="{top + 14}">{ratio:.1f}</text>',
        ]
    x = f"{_LEFT + scale:.0f}"
    parts += [
        f'<line x1="{x}" x2="{x}" y1="32" y2="{height - 20}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{x}" y="{height - 6}" text-anchor="middle">baseline</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])
