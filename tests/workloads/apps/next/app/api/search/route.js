const titles = Array.from({ length: 6000 }, (_, id) => `Title ${(id * 7919) % 6007}`);

export async function GET(request) {
  await request.text();
  const sorted = titles.toSorted((a, b) => a.localeCompare(b, 'en', { numeric: true })); // planted
  return Response.json(sorted.slice(0, 10));
}
