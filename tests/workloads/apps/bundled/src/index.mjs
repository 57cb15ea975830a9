import { render } from './[shop]/notes.mjs';

export const handle = (ms) => render(ms * 60).length;
