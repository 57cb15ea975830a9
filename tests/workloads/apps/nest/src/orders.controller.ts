import { execSync } from 'node:child_process';
import { Body, Controller, Get, Param, Post } from '@nestjs/common';
import { IsEmail } from 'class-validator';

const orders = Array.from({ length: 400_000 }, (_, id) => ({ id, placed: new Date(id * 1e6) }));

class Invitation {
  @IsEmail({}, { each: true })
  guests!: string[];
}

@Controller('orders')
export class OrdersController {
  @Get('export')
  export() {
    return orders;
  }

  @Get(':id/invoice')
  invoice(@Param('id') id: string) {
    execSync('sleep 0.3'); // planted
    return { id };
  }

  @Post('invitations')
  invite(@Body() invitation: Invitation) {
    return invitation.guests.length;
  }
}
