import { marked } from 'marked';

export function render(lines) {
  return marked.parse('Some *text* with a [link](/a).\n\n'.repeat(lines)); // planted
}
