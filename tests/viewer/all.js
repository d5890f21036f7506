// The browser tests share one folder and one Chromium. Run `node tests/viewer/all.js` after `npm ci`.

import "./timeline.js";
import "./views.js";
