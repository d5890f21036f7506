//! Who may read and write a file, taken from one file and given to another.

use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr};

/// With an access control list, the group's bits of the mode are only a limit, so the two must be copied together.
const ACL_ATTRIBUTE: &str = "system.posix_acl_access";
const MAX_ACL_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Access {
    pub mode: u32,
    /// The user and the group.
    owner: Option<(u32, u32)>,
    acl: Option<Vec<u8>>,
}

impl Access {
    pub const PRIVATE: Self = Self { mode: 0o600, owner: None, acl: None };

    /// `None` unless it is a regular file.
    pub fn of(path: &Path) -> Option<Self> {
        let found = path.metadata().ok().filter(|found| found.is_file())?;
        let mut acl = vec![0; MAX_ACL_BYTES];
        let acl = getxattr(path, ACL_ATTRIBUTE, &mut acl[..]).ok().map(|bytes| acl[..bytes].to_vec());
        Some(Self { mode: found.mode() & 0o777, owner: Some((found.uid(), found.gid())), acl })
    }

    /// As far as the file system and the user's rights allow. Whoever may read may also enter a folder.
    pub fn give_to(&self, file: &File) {
        let Ok(found) = file.metadata() else { return };
        let mut mode = self.mode;
        // Only root can give a file away.
        if let Some((user, group)) = self.owner.filter(|&owner| owner != (found.uid(), found.gid()))
            && fchown(file, Some(user), Some(group)).or_else(|_| fchown(file, None, Some(group))).is_err()
        {
            // Another group gets no more than everybody does.
            mode &= 0o707 | (mode & 0o007) << 3;
        }
        // The folder may have passed a list on to the file.
        match &self.acl {
            _ if found.is_dir() => mode |= found.mode() & 0o2000 | 0o700 | (mode & 0o044) >> 2,
            Some(acl) if fsetxattr(file, ACL_ATTRIBUTE, acl, XattrFlags::empty()).is_err() => mode &= 0o707,
            Some(_) => {}
            None => _ = fremovexattr(file, ACL_ATTRIBUTE),
        }
        let _ = file.set_permissions(Permissions::from_mode(mode));
    }
}
