const titles = Array.from({ length: 150_000 }, (_, id) => `Title ${(id * 7919) % 150_001}`);

export async function GET(request) {
  await request.text();
  const sorted = titles.toSorted((a, b) => a.localeCompare(b, 'en', { numeric: true })); // planted
  return Response.json(sorted.slice(0, 10));
}
