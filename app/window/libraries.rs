//! Finds what a Linux machine lacks when no window opens. The libraries are loaded while running, so nothing says so earlier.

use std::process::Command;

/// Each with its package on Debian and Ubuntu.
const X11: [(&str, &str); 5] = [
    ("libX11.so.6", "libx11-6"),
    ("libX11-xcb.so.1", "libx11-xcb1"),
    ("libXcursor.so.1", "libxcursor1"),
    ("libXi.so.6", "libxi6"),
    ("libxkbcommon-x11.so.0", "libxkbcommon-x11-0"),
];
const WAYLAND: [(&str, &str); 2] =
    [("libwayland-client.so.0", "libwayland-client0"), ("libxkbcommon.so.0", "libxkbcommon0")];
const VULKAN: (&str, &str) = ("libvulkan.so.1", "libvulkan1 mesa-vulkan-drivers");

pub(super) fn advice() -> Option<String> {
    let has = |variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
    let needed = match (cfg!(target_os = "linux"), has("WAYLAND_DISPLAY"), has("DISPLAY")) {
        (false, ..) => return None,
        (_, true, _) => &WAYLAND[..],
        (.., true) => &X11[..],
        _ => return Some("There is no display: neither DISPLAY nor WAYLAND_DISPLAY is set.".into()),
    };
    let listing = ["ldconfig", "/sbin/ldconfig"]
        .into_iter()
        .find_map(|program| Command::new(program).arg("-p").output().ok())?
        .stdout;
    let installed = String::from_utf8_lossy(&listing);
    let (libraries, packages): (Vec<_>, Vec<_>) =
        needed.iter().copied().chain([VULKAN]).filter(|(library, _)| !installed.contains(library)).unzip();
    Some(match libraries.is_empty() {
        true => "It needs a display that answers, and a graphics driver such as mesa-vulkan-drivers.".into(),
        false => format!(
            "This machine lacks {}. On Debian or Ubuntu: apt install {}",
            libraries.join(", "),
            packages.join(" ")
        ),
    })
}
