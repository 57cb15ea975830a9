import { pbkdf2Sync } from 'node:crypto';

export async function GET(request) {
  const key = pbkdf2Sync(request.url, 'salt', 600_000, 32, 'sha512'); // planted
  return Response.json({ key: key.toString('hex') });
}
